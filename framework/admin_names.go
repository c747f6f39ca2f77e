package framework

import "github.com/onmessage/onmessage/framework/admin"

// The types of package admin, which documents them.
type (
	Target        = admin.Target
	NotFoundError = admin.NotFoundError
	CreateOptions = admin.CreateOptions
	QueueInfo     = admin.QueueInfo
	Trouble       = admin.Trouble
	TroubleKind   = admin.TroubleKind
	Retention     = admin.Retention
	Status        = admin.Status
	Phase         = admin.Phase
	TenantInfo    = admin.TenantInfo
	ScheduleInfo  = admin.ScheduleInfo
	Worker        = admin.Worker
	WorkerBinding = admin.WorkerBinding
	Period        = admin.Period
	Percentiles   = admin.Percentiles
	Finding       = admin.Finding

	StoredMessage = admin.StoredMessage
	State         = admin.State
	Failure       = admin.Failure
	Trace         = admin.Trace
	TraceEvent    = admin.TraceEvent
	BrowseOptions = admin.BrowseOptions
	Selection     = admin.Selection
	Cause         = admin.Cause
	Bulk          = admin.Bulk
	Preview       = admin.Preview
	Cancellation  = admin.Cancellation

	ExportOptions = admin.ExportOptions
	Exported      = admin.Exported
	ImportOptions = admin.ImportOptions
	Imported      = admin.Imported
)

// The constants of package admin.
const (
	Waiting = admin.Waiting
	Blocked = admin.Blocked
	Delayed = admin.Delayed
	Running = admin.Running
	Dead    = admin.Dead

	TroubleNoWorker    = admin.TroubleNoWorker
	TroubleHung        = admin.TroubleHung
	TroubleFailing     = admin.TroubleFailing
	TroubleUnmatched   = admin.TroubleUnmatched
	TroubleKeyStuck    = admin.TroubleKeyStuck
	TroubleFull        = admin.TroubleFull
	TroublePaused      = admin.TroublePaused
	TroubleDeadLetters = admin.TroubleDeadLetters

	OtherCauses = admin.OtherCauses
)

// The errors of package admin.
var (
	ErrNotFound    = admin.ErrNotFound
	ErrInUse       = admin.ErrInUse
	ErrRunning     = admin.ErrRunning
	ErrNoSelection = admin.ErrNoSelection
	ErrChanged     = admin.ErrChanged
	ErrCutShort    = admin.ErrCutShort
)

// CauseOf is admin.CauseOf.
func CauseOf(errorText string) string { return admin.CauseOf(errorText) }

// CompareTroubles is admin.CompareTroubles.
func CompareTroubles(x, y Trouble) int { return admin.CompareTroubles(x, y) }

// The phases of a Status.
const (
	PhaseUnknown   = admin.PhaseUnknown
	PhaseWaiting   = admin.PhaseWaiting
	PhaseRunning   = admin.PhaseRunning
	PhaseDone      = admin.PhaseDone
	PhaseFailed    = admin.PhaseFailed
	PhaseCancelled = admin.PhaseCancelled
	PhaseExpired   = admin.PhaseExpired
)
