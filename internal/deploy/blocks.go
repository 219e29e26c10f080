package deploy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/yamldoc"
	"github.com/kvtune/kvtune/ucxenv"
)

// A Format is a kind of env block.
type Format string

// The formats.
const (
	Shell        Format = "shell"
	Dotenv       Format = "dotenv"
	Dstack       Format = "dstack"
	DstackPrompt Format = "dstack-prompt"
	Kubernetes   Format = "k8s"
	Kustomize    Format = "kustomize"
	Compose      Format = "compose"
	JSON         Format = "json"
)

// Formats lists every format.
func Formats() []Format {
	return []Format{Shell, Dotenv, Dstack, DstackPrompt, Kubernetes, Kustomize, Compose, JSON}
}

// ForContainers reports whether the block goes to workers that may run on other hosts than the tuned ones.
func (f Format) ForContainers() bool { return f != Shell && f != Dotenv && f != JSON }

// A Block is text to paste.
type Block struct {
	Tuning
	Format Format
	Role   unit.Role // "" for both
	// Names are the Compose services or the Deployments. Each defaults to its role.
	Names     unit.PerRole[string]
	Container string // for Kustomize
	Rollout   Rollout
}

// Step gives the part of b that is safe to paste while old workers still run, and a line that says what is left for later,
// or "". A block sees no file, so it assumes that those workers have UCX's default RX segment.
func (b Block) Step() (step Block, pending string, err error) {
	if err := checkPair(b.Env); err != nil {
		return b, "", err
	}
	if b.Rollout != StageRX && (b.Rollout != Rolling || !b.rolls()) {
		return b, "", nil
	}
	b.Env = b.Env.With(ucxenv.Pair{})
	for _, role := range unit.Roles() {
		env := b.Env.Of(role)
		if segments, _ := env.Segments(); b.Rollout == StageRX { // checkPair has read them
			maps.DeleteFunc(env, func(name, _ string) bool { return name != ucxenv.RXSegSize })
		} else if segments.TX > ucxenv.DefaultRXSegment {
			env[ucxenv.TXSegSize], pending = ucxenv.FormatSize(ucxenv.DefaultRXSegment), pendingTX(ucxenv.DefaultRXSegment, segments.TX)
		}
	}
	return b, pending, nil
}

// rolls reports whether the block is pasted where old workers will meet new ones.
func (b Block) rolls() bool {
	return b.Rollout != Together && (b.Format == Dstack || b.Format == Kubernetes || b.Format == Compose)
}

// Caveat says what the user has to check because a block cannot, or is "".
func (b Block) Caveat() string {
	if !b.rolls() || b.Env.Prefill[ucxenv.RXSegSize]+b.Env.Decode[ucxenv.RXSegSize] == "" {
		return ""
	}
	return "if the workers have a larger " + ucxenv.RXSegSize + " than this block, keep theirs; kvtune inject reads your file, and keeps it for you"
}

// nothing is the comment that stands for an empty env.
func (b Block) nothing() string {
	if b.Uncertainty != "" || b.Rollout == StageRX {
		return "nothing to add; keep what is set"
	}
	return "nothing to set, as nothing beat UCX's defaults"
}

func (b Block) roles() []unit.Role {
	if b.Role != "" {
		return []unit.Role{b.Role}
	}
	return []unit.Role{unit.Prefill, unit.Decode}
}

func (b Block) name(role unit.Role) string { return cmp.Or(*b.Names.Of(role), string(role)) }

func checkPair(env ucxenv.Pair) error {
	if err := checkNames(env); err != nil {
		return err
	}
	for _, role := range unit.Roles() {
		for name, value := range env.Of(role) {
			// Tabs and line feeds can be quoted. The other control characters would drive a terminal.
			if rest := strings.NewReplacer("\t", "", "\n", "").Replace(value); finding.Printable(rest) != rest {
				return fmt.Errorf("the value of %s for %s holds a control character", name, role)
			}
		}
	}
	return finding.WithHint(env.Check(), "each role's %s must be at least both roles' %s", ucxenv.RXSegSize, ucxenv.TXSegSize)
}

// Text renders the block, quoted for its reader. For Kustomize it is the lines that list the files of Patches.
func (b Block) Text() (string, error) {
	if err := checkPair(b.Env); err != nil {
		return "", err
	}
	reader := map[Format]*interpolation{
		Dotenv: dotenvInterpolation, Dstack: dstackInterpolation, Kubernetes: kubernetesInterpolation, Kustomize: kubernetesInterpolation, Compose: composeInterpolation,
	}[b.Format]
	for _, role := range b.roles() {
		if reader == nil {
			break
		} else if err := reader.checkAll(b.Env.Of(role)); err != nil {
			return "", err
		}
	}
	switch b.Format {
	case Dotenv:
		return b.sections("\n", dotenvLines), nil
	case Dstack:
		return b.dstack(), nil
	case DstackPrompt:
		text, err := b.prompt(b.roles())
		return text + "\n", err
	case Kubernetes:
		return b.sections("---\n", func(env ucxenv.Set) string { return yamldoc.Map().With("env", objectList.write(env)).Document() }), nil
	case Kustomize:
		return b.patchList(), nil
	case Compose:
		return b.compose(), nil
	case JSON:
		return b.json()
	}
	return b.sections("\n", func(env ucxenv.Set) string { return shell.Exports(env) }), nil
}

// sections writes one role, or what both have, or each in turn.
func (b Block) sections(separator string, write func(ucxenv.Set) string) string {
	section := func(title string, env ucxenv.Set) string {
		if len(env) == 0 {
			title += ": " + b.nothing()
		}
		return "# " + title + "\n" + write(env)
	}
	switch {
	case b.Role != "" && len(b.Env.Of(b.Role)) > 0:
		return write(b.Env.Of(b.Role))
	case b.Role != "":
		return section(string(b.Role), nil)
	case maps.Equal(b.Env.Prefill, b.Env.Decode):
		return section("prefill and decode", b.Env.Prefill)
	}
	return section("prefill", b.Env.Prefill) + separator + section("decode", b.Env.Decode)
}

// dstack writes the block for dstack, which has no env for a single group. Only what both roles share goes in env, and the
// rest in each group's commands.
func (b Block) dstack() string {
	export := func(env ucxenv.Set) yamldoc.Value {
		return yamldoc.Map().With("commands", yamldoc.List(yamldoc.String("export "+assignments(env))))
	}
	shared := b.Env.Prefill.With(nil)
	maps.DeleteFunc(shared, func(name, value string) bool { other, set := b.Env.Decode[name]; return !set || other != value })
	var documents []string
	if len(shared) > 0 {
		documents = append(documents, "# At the top level, for both roles\n"+yamldoc.Map().With("env", assignmentList.write(shared)).Document())
	}
	for _, role := range b.roles() {
		if own := b.Env.Of(role).Without(shared.Names()...); len(own) > 0 {
			documents = append(documents, fmt.Sprintf("# In the %s group, just before the command that starts the server\n", role)+export(own).Document())
		}
	}
	return cmp.Or(strings.Join(documents, "---\n"), "# "+b.nothing()+"\n")
}

// compose is an override file, which Compose merges with the user's by name.
func (b Block) compose() string {
	services := yamldoc.Map()
	for _, role := range b.roles() {
		services = services.With(b.name(role), yamldoc.Map().With("environment", valueMap.write(b.Env.Of(role))))
	}
	return "# docker compose -f compose.yaml -f THIS_FILE up\n" + yamldoc.Map().With("services", services).Document()
}

func (b Block) json() (string, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	var err error
	if env := b.Env.With(ucxenv.Pair{}); b.Role == "" {
		err = encoder.Encode(env)
	} else {
		err = encoder.Encode(env.Of(b.Role))
	}
	return out.String(), err
}
