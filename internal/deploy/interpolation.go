package deploy

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/ucxenv"
)

// An interpolation is the substitution that one kind of file applies to the values in its env.
type interpolation struct {
	name    string
	special *regexp.Regexp // matches what it would substitute, and not keep as text
}

var (
	dstackInterpolation     = &interpolation{"dstack", regexp.MustCompile(`\$\$|\$\{`)}
	kubernetesInterpolation = &interpolation{"Kubernetes", regexp.MustCompile(`\$[$(]|\{\{`)} // the braces are Helm's
	composeInterpolation    = &interpolation{"Compose", regexp.MustCompile(`\$`)}
	plainInterpolation      = &interpolation{"this file's reader", regexp.MustCompile(`\$\{`)}
	// srt-slurm passes each value through Python's format, so JSON is written with its braces doubled.
	srtSlurmInterpolation = &interpolation{"srt-slurm", regexp.MustCompile(`\{[^"{]`)}
	shellInterpolation    = &interpolation{"a shell", regexp.MustCompile(`\x00`)}
	// Readers of env files agree on single quotes only where these are absent.
	dotenvInterpolation = &interpolation{"an env file", regexp.MustCompile(`['\\\r\n]|\$\{`)}
)

var doubleBraces, singleBraces = strings.NewReplacer("{", "{{", "}", "}}"), strings.NewReplacer("{{", "{", "}}", "}")

func (d *interpolation) write(value string) string {
	if d == srtSlurmInterpolation && wholeJSON(value) != nil {
		return doubleBraces.Replace(value)
	}
	return value
}

func (d *interpolation) read(written string) string {
	if d == srtSlurmInterpolation && strings.HasPrefix(written, `{{"`) {
		return singleBraces.Replace(written)
	}
	return written
}

func (d *interpolation) check(name, value string) error {
	if active := d.special.FindString(value); active != "" {
		return finding.WithHint(fmt.Errorf("the value of %s holds %q, which %s would not keep as text", name, active, d.name),
			"set that variable by hand; `kvtune env --format shell` can quote any value")
	}
	return nil
}

func (d *interpolation) checkAll(env ucxenv.Set) error {
	for _, name := range env.Names() {
		if err := d.check(name, env[name]); err != nil {
			return err
		}
	}
	return nil
}
