package report

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/finding"
)

var (
	//go:embed html/*.html
	pageTemplates embed.FS
	//go:embed html/page.css
	pageStyle string
	//go:embed html/page.js
	pageScript string
)

// A frame is what every page has, around a body of its own.
type frame[Body resultPage | diagnosisPage] struct {
	Title, Version string
	Time           time.Time
	Headline, Lede string
	Body           Body
	Text           string // the report as the terminal shows it
}

func (frame[Body]) Style() template.CSS { return template.CSS(pageStyle) }
func (frame[Body]) Script() template.JS { return template.JS(pageScript) }

// Policy lets the browser run the page's own script, and load nothing.
func (frame[Body]) Policy() string {
	hash := sha256.Sum256([]byte(pageScript))
	return "default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-" + base64.StdEncoding.EncodeToString(hash[:]) + "'"
}

// render fills page.html, with the body that bodyFile defines.
func render[Body resultPage | diagnosisPage](bodyFile string, page frame[Body]) ([]byte, error) {
	functions := template.FuncMap{
		"join": strings.Join, "fields": strings.Fields,
		"agedColumn":  func() string { return agedColumn },
		"freshServer": func() string { return freshServer }, "agedServer": func() string { return agedServer },
	}
	layout, err := template.New("page.html").Funcs(functions).ParseFS(pageTemplates, "html/page.html", "html/"+bodyFile)
	if err != nil {
		return nil, err
	}
	var out strings.Builder
	if err := layout.Execute(&out, page); err != nil {
		return nil, err
	}
	// As in the terminal, no control character from a peer or a log gets through to reorder the text.
	var printable bytes.Buffer
	for line := range strings.Lines(out.String()) {
		printable.WriteString(finding.Printable(strings.TrimSuffix(line, "\n")) + "\n")
	}
	return printable.Bytes(), nil
}

// textOf is the long form of a report.
func textOf(report func(*Printer)) string {
	var text strings.Builder
	p := NewPrinter(&text)
	p.Details = true
	report(p)
	return text.String()
}

// A percent is a place or a length in the page's layout, so that drawings stretch while their text keeps its size.
type percent float64

func (p percent) String() string { return fmt.Sprintf("%.2f%%", float64(p)) }

func percentOf[T ~float64](part, whole T) percent {
	if whole <= 0 {
		return 0
	}
	return percent(100 * part / whole)
}
