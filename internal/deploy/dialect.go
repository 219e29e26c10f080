package deploy

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/ucxenv"
)

// A dialect is how one kind of file reads the values in its env.
type dialect struct {
	name   string
	active *regexp.Regexp // what it would not take as text
}

var (
	dstackDialect     = &dialect{"dstack", regexp.MustCompile(`\$\$|\$\{`)}
	kubernetesDialect = &dialect{"Kubernetes", regexp.MustCompile(`\$[$(]|\{\{`)} // the braces are Helm's
	composeDialect    = &dialect{"Compose", regexp.MustCompile(`\$`)}
	plainDialect      = &dialect{"this file's reader", regexp.MustCompile(`\$\{`)}
	// srt-slurm passes each value through Python's format, so JSON is written with its braces doubled.
	recipeDialect = &dialect{"srt-slurm", regexp.MustCompile(`\{[^"{]`)}
	shellDialect  = &dialect{"a shell", regexp.MustCompile(`\x00`)}
	// Readers of env files agree on single quotes only where these are absent.
	dotenvDialect = &dialect{"an env file", regexp.MustCompile(`['\\\r\n]|\$\{`)}
)

var doubleBraces, singleBraces = strings.NewReplacer("{", "{{", "}", "}}"), strings.NewReplacer("{{", "{", "}}", "}")

func (d *dialect) write(value string) string {
	if d == recipeDialect && wholeJSON(value) != nil {
		return doubleBraces.Replace(value)
	}
	return value
}

func (d *dialect) read(written string) string {
	if d == recipeDialect && strings.HasPrefix(written, `{{"`) {
		return singleBraces.Replace(written)
	}
	return written
}

func (d *dialect) check(name, value string) error {
	if active := d.active.FindString(value); active != "" {
		return finding.WithHint(fmt.Errorf("the value of %s holds %q, which %s would not keep as text", name, active, d.name),
			"set that variable by hand; `kvtune env --format shell` can quote any value")
	}
	return nil
}

func (d *dialect) checkAll(env ucxenv.Set) error {
	for _, name := range env.Names() {
		if err := d.check(name, env[name]); err != nil {
			return err
		}
	}
	return nil
}
