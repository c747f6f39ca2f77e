package sqlite

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

const (
	// applicationID ("onms") and currentFormat are what sql/schema.sql writes in the file's header.
	applicationID = 0x6f6e6d73
	currentFormat = 1
	// ownerOnly is the file's mode, which SQLite copies to the -wal and -shm files.
	ownerOnly = 0o600
)

// creating keeps this process's connections away from a file until the descriptor that created it is closed:
// closing any descriptor of a file drops all the process's locks on it.
var creating sync.Mutex

func (t *Transport) dsn() string {
	if t.path == "" {
		return inMemory
	}
	path := "/" + strings.TrimPrefix(filepath.ToSlash(t.path), "/")
	return (&url.URL{Scheme: "file", Path: path, RawQuery: "mode=rw"}).String()
}

// openFile gives the writing connection to a store of the current format.
func (t *Transport) openFile(ctx context.Context) (*conn, error) {
	if t.path != "" {
		if err := t.ensureFile(); err != nil {
			return nil, fmt.Errorf("cannot open the SQLite store: %w", err)
		}
	}
	c, err := connect(t.dsn())
	if err != nil {
		return nil, err
	}
	if err := t.whileLocked(ctx, func() error { return t.setUp(c) }); err != nil {
		_ = c.close()
		return nil, err
	}
	return c, nil
}

func (t *Transport) ensureFile() error {
	creating.Lock()
	defer creating.Unlock()
	info, err := os.Stat(t.path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && t.create:
		f, err := os.OpenFile(t.path, os.O_CREATE|os.O_WRONLY, ownerOnly)
		if err != nil {
			return err
		}
		return f.Close()
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", t.path)
	case info.Size() == 1: // SQLite would take it for empty, and write over it
		return t.notADatabaseError()
	case info.Size() == 0 && t.create && info.Mode().Perm() != ownerOnly:
		return os.Chmod(t.path, ownerOnly)
	}
	return nil
}

// setUp writes nothing until it knows that the file is empty or ours. It may be run again after a lock.
func (t *Transport) setUp(c *conn) error {
	empty := t.identify(c)
	if empty && !t.create && t.path != "" {
		return fmt.Errorf("%s holds no store yet: %w", t.address, fs.ErrNotExist)
	}
	c.script("set_up_writer")
	if empty {
		c.script("lay_out")
	}
	c.script("use_wal")
	if !empty {
		return c.takeError()
	}
	c.exec("begin_write")
	if t.identify(c) { // another process may have come first
		c.script("schema")
	}
	return c.end(true)
}

// identify reports whether the database is empty, and fails c if it is neither that nor a store it can read.
func (t *Transport) identify(c *conn) (empty bool) {
	r := c.first("identify")
	switch application, format, objects := r.int(0), r.int(1), r.int(2); {
	case r == nil:
	case application == 0 && format == 0 && objects == 0:
		return true
	case application != applicationID:
		c.fail(fmt.Errorf("%s is another program's database; give onmessage a file of its own", t.address))
	case format > currentFormat:
		c.fail(t.newerFormatError(format))
	}
	return false
}
