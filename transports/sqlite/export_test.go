package sqlite

const (
	MaxWALBytes = maxWALBytes
	MaxPromoted = maxPromoted
	KeptSignals = keptSignals
)

// ExecOnWriter runs SQL on the connection that writes, while nothing else uses it.
func (t *Transport) ExecOnWriter(text string) error {
	s, err := t.writer.driver.Prepare(text)
	if err != nil {
		return err
	}
	defer s.Close()
	c := conn{prepared: map[statementKey]statement{{text, 1}: s.(statement)}}
	c.exec(text)
	return c.takeError()
}

// Synchronous gives the setting under which the last transaction ran.
func (t *Transport) Synchronous() int64 {
	s, _ := t.writer.driver.Prepare("PRAGMA synchronous")
	defer s.Close()
	c := conn{prepared: map[statementKey]statement{{"", 1}: s.(statement)}}
	return c.first("").int(0)
}

func (t *Transport) SetFreeSpace(free func() int64) {
	t.freeSpace = func(string) (int64, bool) { return free(), true }
}
