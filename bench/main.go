// Command bench measures onmessage beside its peers, on servers that it starts on loopback, and prints Markdown.
//
//	make bench                                       # the default rows, about 10 minutes
//	make bench ARGS=-wide                            # other sizes, shapes and servers, about 10 minutes
//	make bench ARGS="-only '^drain$' -systems onmessage,watermill -cpuprofile cpu.pprof"
//
// Each measurement has a new process, a new server and new files. The systems of a row take turns, and the
// table has the median of their rounds. A measurement fails unless every message arrived exactly once.
// Its clock stops when the store has every acknowledgement, and before anything shuts down.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
)

type options struct {
	only       *regexp.Regexp
	systems    []string
	rounds     int
	scale      float64
	wide       bool
	list       bool
	cpuProfile string
	chart      string
}

func main() {
	serveIfChild()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseOptions(args []string, usage io.Writer) (options, error) {
	o := options{only: regexp.MustCompile("")}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(usage)
	flags.TextVar(o.only, "only", o.only, "run the rows whose name matches this `regexp`")
	names := flags.String("systems", strings.Join(systemNames(), ","), "run these systems")
	flags.IntVar(&o.rounds, "rounds", 0, "measurements of each system in each row (default 3; 5 for the headline, 1 for resources and -wide)")
	flags.Float64Var(&o.scale, "scale", 1, "multiply sizes and durations; at 1 a measurement lasts about a second")
	flags.BoolVar(&o.wide, "wide", false, "run the wide rows in place of the default ones")
	flags.BoolVar(&o.list, "list", false, "print the rows' names and run nothing")
	flags.StringVar(&o.cpuProfile, "cpuprofile", "", "write the CPU profile of onmessage's timed parts to this `file`")
	flags.StringVar(&o.chart, "chart", "", "write an SVG chart of the headline to this `file`")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	o.systems = strings.Split(*names, ",")
	for _, name := range o.systems {
		if !slices.Contains(systemNames(), name) {
			return o, fmt.Errorf("-systems: %q is none of %s", name, strings.Join(systemNames(), ", "))
		}
	}
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case !(o.scale > 0):
		return o, errors.New("-scale must be above 0")
	case o.rounds < 0:
		return o, errors.New("-rounds must not be negative")
	case o.wide && o.chart != "":
		return o, errors.New("-chart draws the headline, which -wide does not run")
	}
	return o, nil
}

// choose gives the sections, rows and entrants that the options ask for.
func (o options) choose() []section {
	sections := defaultSections()
	if o.wide {
		sections = wideSections()
	}
	var chosen []section
	for _, s := range sections {
		var rows []row
		for _, r := range s.rows {
			for i, g := range r.goals {
				r.goals[i].of = cmp.Or(g.of, r.entrants[0].label)
			}
			r.entrants = slices.DeleteFunc(slices.Clone(r.entrants), func(e entrant) bool {
				return !slices.Contains(o.systems, e.system.name)
			})
			if o.only.MatchString(r.name) && len(r.entrants) > 0 {
				rows = append(rows, r)
			}
		}
		if s.rows = rows; len(rows) > 0 {
			chosen = append(chosen, s)
		}
	}
	return chosen
}

func run(ctx context.Context, args []string, out, progress io.Writer) error {
	o, err := parseOptions(args, progress)
	if err != nil {
		return err
	}
	sections := o.choose()
	if len(sections) == 0 {
		return errors.New("no row matches; -list shows their names")
	}
	if o.list {
		for _, s := range sections {
			for _, r := range s.rows {
				fmt.Fprintln(out, r.name)
			}
		}
		return nil
	}

	r := &runner{options: o, progress: progress}
	var failures []error
	writePreamble(out, o)
	for _, s := range sections {
		t := r.runSection(ctx, s)
		t.writeMarkdown(out)
		failures = append(failures, t.failures()...)
		if o.chart != "" && s.title == headlineTitle {
			failures = append(failures, writeChart(o.chart, t))
		}
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
	}
	return errors.Join(append(failures, r.writeProfile())...)
}
