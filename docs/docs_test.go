// Package docs holds the manual, and tests that its Go compiles and that its links lead somewhere.
package docs

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/onmessage/onmessage/"

// implicitImports maps the names that a block may use with no import, unless it is a whole file.
var implicitImports = func() map[string]string {
	imports := map[string]string{
		"pgx":      "github.com/jackc/pgx/v5",
		"pgxpool":  "github.com/jackc/pgx/v5/pgxpool",
		"redis":    "github.com/redis/go-redis/v9",
		"sdktrace": "go.opentelemetry.io/otel/sdk/trace",
		"wm":       "github.com/ThreeDotsLabs/watermill/message",
	}
	for _, p := range strings.Fields(`bytes context crypto/tls database/sql encoding/json errors fmt io log log/slog
		net/http os strconv strings sync testing time
		go.opentelemetry.io/otel go.opentelemetry.io/otel/attribute go.opentelemetry.io/otel/baggage go.opentelemetry.io/otel/trace`) {
		imports[path.Base(p)] = p
	}
	for _, p := range strings.Fields(`console framework handlers httpapi message pool relay selector sqltx sqltx/pgxtx transports transports/redisstream
		transports/sqlite transports/transporttest transports/watermill watermillbridge worker worker/workertest`) {
		imports[path.Base(p)] = module + p
	}
	return imports
}()

// page is a Markdown file, split into its Go blocks and the text outside all blocks.
type page struct {
	path   string
	prose  []string
	blocks []block
}

type block struct {
	path string
	line int
	code string
}

func parsePage(path, text string) page {
	p := page{path: path}
	var open *block
	var language string
	for i, line := range strings.Split(text, "\n") {
		info, fence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case fence && open == nil:
			open, language = &block{path: path, line: i + 2}, info
		case fence:
			if language == "go" {
				p.blocks = append(p.blocks, *open)
			}
			open = nil
		case open != nil:
			open.code += line + "\n"
		default:
			p.prose = append(p.prose, line)
		}
	}
	return p
}

func readPages(t *testing.T) (pages []page) {
	for _, pattern := range []string{"../*.md", "*.md", "guide/*.md", "../examples/*/*.md"} {
		paths, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			pages = append(pages, parsePage(path, string(text)))
		}
	}
	require.NotEmpty(t, pages)
	return pages
}

// shapes are the ways to read a block that is not a whole file: as declarations, or as a function's statements.
var shapes = []string{
	"package p\n%s",
	"package p\nfunc _(ctx context.Context, app *framework.App, m *message.Message) error { {\n%s}; return nil }",
	"package p\nfunc _(ctx context.Context, app *framework.App, m *message.Message) { {\n%s} }",
}

// readings gives the block as a file in each way that it parses, and whether it is a whole file as written.
func (b block) readings(files *token.FileSet) (readings []*ast.File, whole bool, err error) {
	code := fmt.Sprintf("//line %s:%d\n%s", b.path, b.line, b.code)
	if _, err := parser.ParseFile(files, "", code, parser.PackageClauseOnly); err == nil {
		file, err := parser.ParseFile(files, "", code, 0)
		return []*ast.File{file}, true, err
	}
	var errs []error
	for _, shape := range shapes {
		file, err := parser.ParseFile(files, "", fmt.Sprintf(shape, code), 0)
		if errs = append(errs, err); err == nil {
			addImports(file)
			readings = append(readings, file)
		}
	}
	if len(readings) == 0 {
		return nil, false, errors.Join(errs[:2]...)
	}
	return readings, false, nil
}

// addImports imports each implicit name that stands before a dot. One too many does no harm.
func addImports(file *ast.File) {
	needed := map[string]bool{}
	ast.Inspect(file, func(node ast.Node) bool {
		if selector, ok := node.(*ast.SelectorExpr); ok {
			if name, ok := selector.X.(*ast.Ident); ok && implicitImports[name.Name] != "" {
				needed[name.Name] = true
			}
		}
		return true
	})
	for _, spec := range file.Imports {
		if spec.Name != nil {
			delete(needed, spec.Name.Name)
		} else {
			delete(needed, path.Base(majorVersion.ReplaceAllString(importPath(spec), "")))
		}
	}
	declaration := &ast.GenDecl{Tok: token.IMPORT}
	for name := range needed {
		spec := &ast.ImportSpec{Name: ast.NewIdent(name), Path: &ast.BasicLit{Kind: token.STRING, Value: strconv.Quote(implicitImports[name])}}
		declaration.Specs, file.Imports = append(declaration.Specs, spec), append(file.Imports, spec)
	}
	file.Decls = slices.Insert(file.Decls, 0, ast.Decl(declaration))
}

var majorVersion = regexp.MustCompile(`/v\d+$`)

func importPath(spec *ast.ImportSpec) string { return strings.Trim(spec.Path.Value, "\"`") }

// buildImports compiles packages in one run of the go command, and gives an importer of the results.
func buildImports(t *testing.T, files *token.FileSet, packages []string) types.Importer {
	const format = "{{.ImportPath}}\t{{.Export}}\t{{if and .Module .Module.Main}}{{.Dir}}{{end}}"
	list := exec.Command("go", append([]string{"list", "-e", "-export", "-deps", "-buildvcs=false", "-f", format, "--"}, packages...)...)
	list.Stderr = t.Output()
	output, err := list.Output()
	require.NoError(t, err)
	exports := map[string]string{}
	for line := range strings.Lines(string(output)) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		exports[fields[0]] = fields[1]
		if dir := fields[2]; dir != "" {
			// go test caches a pass until something that the test itself has read changes.
			_, err := os.ReadDir(dir)
			require.NoError(t, err)
		}
	}
	return importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) {
		if exports[path] == "" {
			return nil, errors.New("it does not build, or is not in go.mod")
		}
		return os.Open(exports[path])
	})
}

var unused = regexp.MustCompile(`declared and not used|imported (as \w+ )?and not used`)

// compile gives each block's errors. Only a whole file must use all its variables.
func compile(t *testing.T, blocks []block) []error {
	files, packages := token.NewFileSet(), map[string]bool{}
	readings, whole, errs := make([][]*ast.File, len(blocks)), make([]bool, len(blocks)), make([]error, len(blocks))
	for i, b := range blocks {
		if readings[i], whole[i], errs[i] = b.readings(files); errs[i] != nil {
			readings[i] = nil
		}
		for _, file := range readings[i] {
			for _, spec := range file.Imports {
				packages[importPath(spec)] = true
			}
		}
	}
	imports := buildImports(t, files, slices.Collect(maps.Keys(packages)))
	for i := range blocks {
		for _, file := range readings[i] {
			var faults []error
			config := types.Config{Importer: imports, Error: func(err error) {
				if whole[i] || !unused.MatchString(err.Error()) {
					faults = append(faults, err)
				}
			}}
			_, _ = config.Check("p", files, []*ast.File{file}, nil)
			if len(faults) == 0 {
				errs[i] = nil
				break
			} else if errs[i] == nil {
				errs[i] = errors.Join(faults...)
			}
		}
	}
	return errs
}

func TestGoBlocksCompile(t *testing.T) {
	var blocks []block
	for _, p := range readPages(t) {
		blocks = append(blocks, p.blocks...)
	}
	require.NotEmpty(t, blocks)
	for i, err := range compile(t, blocks) {
		if err != nil {
			t.Errorf("the block at %s:%d does not compile:\n%v", blocks[i].path, blocks[i].line, err)
		}
	}
}

func TestTheCompileCheckTellsGoodFromBad(t *testing.T) {
	cases := []struct{ code, fault string }{
		{`id, err := app.Send(ctx, message.Queue("q"), m)`, ""},
		{"func f() time.Duration { return time.Second }", ""},
		{"package main\nfunc main() {}", ""},
		{"\napp.Publish(ctx, m)", "x.md:3: app.Publish undefined"},
		{"func f() int { return m.Attempt }", "undefined: m"},
		{"package main\nfunc main() { fmt.Println() }", "undefined: fmt"},
		{"package main\nfunc main() { x := 1 }", "declared and not used"},
		{"app.Use(...)", "expected"},
	}
	var blocks []block
	for _, c := range cases {
		blocks = append(blocks, parsePage("x.md", "```go\n"+c.code+"\n```\n```sh\nnot go\n```").blocks...)
	}
	require.Len(t, blocks, len(cases))
	for i, err := range compile(t, blocks) {
		if c := cases[i]; c.fault == "" {
			assert.NoError(t, err, c.code)
		} else {
			assert.ErrorContains(t, err, c.fault, c.code)
		}
	}
}

var (
	codeSpan    = regexp.MustCompile("`[^`]*`")
	link        = regexp.MustCompile(`(?:\]\(|(?:src|href)="|^\[[^\]]+\]: )([^\s)"]+)`)
	heading     = regexp.MustCompile(`^#+ (.*)`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

// anchors gives the headings' anchors, as GitHub makes them.
func (p page) anchors() (anchors []string) {
	for _, line := range p.prose {
		if match := heading.FindStringSubmatch(line); match != nil {
			anchors = append(anchors, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
		}
	}
	return anchors
}

func (p page) brokenLinks() (broken []string) {
	for _, line := range p.prose {
		for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(line, ""), -1) {
			if target, err := url.Parse(match[1]); err != nil || !target.IsAbs() && !p.reaches(target) {
				broken = append(broken, match[1])
			}
		}
	}
	return broken
}

func (p page) reaches(target *url.URL) bool {
	if target.Path == "" {
		return slices.Contains(p.anchors(), target.Fragment)
	}
	file := filepath.Join(filepath.Dir(p.path), target.Path)
	if target.Fragment == "" || filepath.Ext(file) != ".md" {
		_, err := os.Stat(file)
		return err == nil
	}
	text, err := os.ReadFile(file)
	return err == nil && slices.Contains(parsePage(file, string(text)).anchors(), target.Fragment)
}

func TestRelativeLinksResolve(t *testing.T) {
	for _, p := range readPages(t) {
		if broken := p.brokenLinks(); len(broken) > 0 {
			t.Errorf("%s has links that lead nowhere: %q", p.path, broken)
		}
	}
}

func TestTheLinkCheckTellsGoodFromBad(t *testing.T) {
	p := parsePage("x.md", "# `Send`, and more\n[a](#send-and-more) [b](guide/handlers.md#bindings) [c](../go.mod) [d](https://example.com) `[e](f)`\n"+
		`[a](#send) [b](guide.md#nothing) ![c](none.svg) <img src="none.png">`)
	require.Equal(t, []string{"#send", "guide.md#nothing", "none.svg", "none.png"}, p.brokenLinks())
}

var testName = regexp.MustCompile(`\bTest[A-Z]\w+`)

func TestTheTestsThatGuaranteesNameExist(t *testing.T) {
	exists := map[string]bool{}
	require.NoError(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		for line := range strings.Lines(string(source)) {
			if strings.HasPrefix(line, "func Test") {
				exists[testName.FindString(line)] = true
			}
		}
		return err
	}))
	guarantees, err := os.ReadFile("guarantees.md")
	require.NoError(t, err)
	named := testName.FindAllString(string(guarantees), -1)
	require.NotEmpty(t, named)
	assert.Empty(t, slices.DeleteFunc(named, func(name string) bool { return exists[name] }))
}
