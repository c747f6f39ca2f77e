package console

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strings"

	"github.com/onmessage/onmessage/transports"
)

//go:embed templates
var templateFiles embed.FS

// page is the answer to a request: a redirect, or a template with its data.
type page struct {
	redirect string
	status   int
	template string
	// Section is the entry of the navigation that the page belongs to.
	Title, Section string
	// Live is the address from which the script refreshes the page's content, if it does.
	Live string
	// Pending says that a reading is incomplete, so the refresh should come soon.
	Pending bool
	View    any
}

type pageBuilder func(*request) (*page, error)

// frame is what the layout shows around every page.
type frame struct {
	*page
	Store    transports.Description
	Snapshot *snapshot
	Away     error
	Notice   string
	Jobs     []jobView
}

// notices confirm what was just done. A link picks one by its key, so it cannot put words of its own on the page.
var notices = map[string]string{
	"paused": "Paused. Workers start no more of its messages.", "resumed": "Resumed.", "limited": "Depth limit saved.",
	"sent": "Message sent.", "created": "Saved.", "cancelled": "Message cancelled.", "retried": "Message sent back for another try.",
	"forgotten": "Schedule taken off the list.",
}

func (c *Console) page(build pageBuilder) http.HandlerFunc {
	return func(w http.ResponseWriter, hr *http.Request) {
		ctx, cancel := context.WithTimeout(hr.Context(), storeTimeout)
		defer cancel()
		r, err := newRequest(ctx, hr)
		f := frame{Store: c.app.Store(), Notice: notices[r.param("done")]}
		f.Snapshot, f.Away = c.readings.snapshot()
		writes := hr.Method == http.MethodPost
		switch r.snapshot = f.Snapshot; {
		case err != nil:
			err = badInput(err)
		case f.Away != nil && (!writes || f.Snapshot == nil):
			err = storeAway(f.Away)
		default:
			if f.page, err = build(r); writes {
				c.readings.changed()
			}
		}
		if err != nil {
			if f.page = errorPage(r, refusalOf(err), writes); f.status == http.StatusServiceUnavailable {
				f.Away = err
			}
		}
		if f.redirect != "" {
			redirect(w, f.redirect)
			return
		}
		f.Jobs = c.jobs.running()
		c.render(w, f)
	}
}

func errorPage(r *request, e *refusal, wrote bool) *page {
	p := &page{status: e.Status, template: "error", Title: e.Title, View: e}
	if e.Status == http.StatusServiceUnavailable && !wrote {
		p.Live = r.With()
	}
	return p
}

// statusPage is the layout alone, for pages whose content is not refreshed.
func (c *Console) statusPage(*request) (*page, error) {
	return &page{template: "status", Title: "Status"}, nil
}

func (c *Console) render(w http.ResponseWriter, f frame) {
	var html bytes.Buffer
	if err := c.templates[f.template].Execute(&html, f); err != nil {
		c.app.Logger().Error("console: cannot render a page", "page", f.template, "error", err)
		http.Error(w, "This page could not be rendered. The log has the cause.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(cmp.Or(f.status, http.StatusOK))
	_, _ = w.Write(bytes.ToValidUTF8(html.Bytes(), []byte("\uFFFD"))) // only a reader that left can fail this
}

// parseTemplates joins each file of templates/pages with the layout and the shared parts.
func parseTemplates(readOnly bool) (map[string]*template.Template, error) {
	files, err := fs.Glob(templateFiles, "templates/pages/*.html")
	if err != nil {
		return nil, err
	}
	templates := map[string]*template.Template{}
	for _, file := range files {
		t, err := template.New("layout.html").Funcs(templateFuncs(readOnly)).ParseFS(templateFiles, "templates/*.html", file)
		if err != nil {
			return nil, err
		}
		templates[strings.TrimSuffix(path.Base(file), ".html")] = t
	}
	return templates, nil
}

func templateFuncs(readOnly bool) template.FuncMap {
	return template.FuncMap{
		"writable": func() bool { return !readOnly },
		"link":     link, "number": number, "compact": compact, "decimal": decimal, "rate": rate, "percent": percent, "plural": plural,
		"span": span, "relative": relative, "instant": instant, "size": size, "clip": clip, "sparkline": sparkline,
		"int64": func(n int) int64 { return int64(n) },
	}
}
