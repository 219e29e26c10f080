package deploy

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/kvtune/kvtune/internal/envfile"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
	"github.com/kvtune/kvtune/ucxenv"
)

// maxPrompt is dstack's limit on a preset's prompt, in characters.
const maxPrompt = 10_000

// The marks around kvtune's part of a prompt, by which a later run finds it.
const promptOpen, promptClose = "[kvtune]", "[/kvtune]"

// prompt is the text for a preset's agent, without a final line break. The variables go here because a preset's env is
// not applied automatically: the agent is told only its names, and decides which of them a trial gets.
func (t Tuning) prompt(roles []unit.Role) (string, error) {
	lines := []string{"In every PD trial that uses NIXL over TCP, run the line for each worker's role before its server starts, " +
		"and keep the lines in the final service. They are not applied automatically."}
	if len(t.Env.Prefill)+len(t.Env.Decode) == 0 {
		lines, roles = []string{"For PD trials that use NIXL over TCP, no UCX setting beat the defaults on this link, so none is needed."}, nil
		if t.Uncertainty != "" {
			lines[0] = "For PD trials that use NIXL over TCP, the result of tuning was " + t.Uncertainty +
				", and does not show which UCX settings pay. Keep any that you were given."
		}
	}
	for _, role := range roles {
		env, label := t.Env.Of(role), strings.ToUpper(string(role[:1]))+string(role[1:])
		if err := dstackInterpolation.checkAll(env); err != nil {
			return "", err
		} else if len(env) == 0 {
			lines = append(lines, label+" workers need no variables.")
		} else {
			lines = append(lines, label+" workers:", "export "+assignments(env))
		}
	}
	for _, sentence := range t.Evidence {
		lines = append(lines, strings.TrimSpace(finding.Printable(sentence)))
	}
	body := strings.Join(lines, "\n")
	if strings.Contains(body, promptOpen) || strings.Contains(body, promptClose) {
		return "", fmt.Errorf("a value holds %s or %s, which mark kvtune's part of a prompt", promptOpen, promptClose)
	}
	return promptOpen + "\n" + body + "\n" + promptClose, nil
}

var promptPart = regexp.MustCompile(`(?s)` + regexp.QuoteMeta(promptOpen) + `.*?` + regexp.QuoteMeta(promptClose))

var promptExport = regexp.MustCompile(`(Prefill|Decode) workers:\s+(export [^\r\n]*)`)

// promptEnv is what kvtune's part of a prompt sets.
func promptEnv(prompt string) ucxenv.Pair {
	env := ucxenv.Both(nil)
	for _, match := range promptExport.FindAllStringSubmatch(promptPart.FindString(prompt), -1) {
		found, _ := envfile.Scan("", match[2]) // a line that is broken sets nothing
		for _, a := range found {
			env.Of(worker.RoleNamed(match[1]))[a.Name] = a.Value
		}
	}
	return env
}

// covers reports whether env has every variable of old, and lowers none of them.
func covers(env, old ucxenv.Pair) bool {
	for _, role := range unit.Roles() {
		for name, value := range old.Of(role) {
			if now, set := env.Of(role)[name]; !set || !mayReplace(value, now) {
				return false
			}
		}
	}
	return true
}

// intoPrompt replaces kvtune's part of a prompt, or adds it after the user's text. An empty part removes it.
func intoPrompt(prompt, part, lineBreak string) (textfile.Splice, error) {
	end := len(strings.TrimRight(prompt, " \t\r\n"))
	splice := textfile.Splice{Start: end, End: end, Text: part}
	switch earlier := promptPart.FindStringIndex(prompt); {
	case strings.Count(prompt, promptOpen) > 1 || (earlier == nil && strings.Contains(prompt, promptOpen)):
		return splice, finding.WithHint(fmt.Errorf("the prompt does not hold one %s and then one %s", promptOpen, promptClose),
			"delete kvtune's text from the prompt, and run again")
	case earlier != nil && part == "":
		return textfile.Splice{Start: len(strings.TrimRight(prompt[:earlier[0]], " \t\r\n")), End: earlier[1]}, nil
	case earlier != nil:
		splice.Start, splice.End = earlier[0], earlier[1]
	case end > 0 && part != "":
		splice.Text = "\n\n" + part
	}
	splice.Text = strings.ReplaceAll(splice.Text, "\n", lineBreak)
	edited := strings.ReplaceAll(prompt[:splice.Start]+splice.Text+prompt[splice.End:], "\r\n", "\n")
	if length := utf8.RuneCountInString(edited); length > maxPrompt {
		return splice, finding.WithHint(fmt.Errorf("the prompt would be %d characters long, and dstack allows 10,000", length),
			"shorten it by %d characters", length-maxPrompt)
	}
	return splice, nil
}

func (p *Plan) changePreset(in *input, request Request) (*Change, error) {
	p.HasPreset = true
	change := &Change{Path: in.Path, source: in.source, after: in.content}
	if err := checkPair(request.Env); err != nil {
		return nil, err
	}
	roles := unit.Roles()
	part, err := request.prompt(roles[:])
	if err != nil {
		return nil, err
	}
	if len(request.Env.Prefill)+len(request.Env.Decode)+len(request.Evidence) == 0 {
		part = "" // empty env files ask for kvtune's text to be removed
	}
	change.prompt = part
	for _, role := range roles {
		change.Workers = append(change.Workers, Outcome{Name: "prompt", Line: in.preset.Line(), Role: role, Env: request.Env.Of(role)})
	}
	for _, s := range dstackEnv(in.preset).settings(in.Path) {
		if strings.HasPrefix(s.Name, "UCX_") {
			p.warnf("%s:%d: %s may have no effect there, since a preset's env is not applied automatically: its agent decides what each trial gets", s.File, s.Line, s.Name)
		}
	}
	e, prompt := in.edit(ledger{}), in.preset.Get("prompt")
	text := prompt.Text()
	if prompt.Get("path").Text() != "" {
		if err := change.redirectToPromptFile(prompt.Get("path")); err != nil {
			return nil, err
		}
		text = change.after
	}
	if request.Uncertainty != "" && !covers(request.Env, promptEnv(text)) {
		p.warnf("%s keeps its prompt as it is: the result is %s, which is no ground to lower or remove the settings there", change.Path, request.Uncertainty)
		change.Workers = nil
		return change, nil
	}
	if change.Path != in.Path {
		return change, change.editPromptFile(part)
	}
	switch splice, err := intoPrompt(prompt.Text(), part, "\n"); {
	case err != nil:
		return nil, cmp.Or(prompt, in.preset).Errorf("%w", err)
	case splice.Start == splice.End && part == "":
	case splice.End-splice.Start == len(strings.TrimSpace(prompt.Text())) && part == "":
		e.yaml.Remove(prompt)
	case prompt == nil:
		e.yaml.Extend(in.preset, "prompt", yamldoc.String(part))
	case !prompt.IsScalar():
		return nil, prompt.Errorf("prompt is neither text nor {path: FILE}")
	case strings.TrimSpace(prompt.Text()) == "":
		e.yaml.Replace(prompt, yamldoc.String(part))
	case prompt.Text()[splice.Start:splice.End] != part:
		e.yaml.Rewrite(prompt, splice)
	}
	edited, err := e.apply()
	change.after = edited.text
	return change, err
}

// redirectToPromptFile makes c a change to the file that a preset's prompt names.
func (c *Change) redirectToPromptFile(name *yamldoc.Node) error {
	if !filepath.IsLocal(name.Text()) {
		return finding.WithHint(name.Errorf("the prompt file %s is outside the preset's folder, where kvtune does not write", name.Text()),
			"paste the text that `kvtune env --format dstack-prompt` prints into it")
	}
	c.Path = filepath.Join(filepath.Dir(c.Path), name.Text())
	var err error
	if c.source, err = readSource(c.Path); err != nil {
		return name.Errorf("%w", err)
	}
	c.after = c.source.content
	return nil
}

func (c *Change) editPromptFile(part string) error {
	_, lineBreak := textfile.LineEnd(c.source.content, 0)
	splice, err := intoPrompt(c.source.content, part, lineBreak)
	if err != nil {
		return fmt.Errorf("%s: %w", c.Path, err)
	}
	c.after, err = textfile.Apply(c.source.content, []textfile.Splice{splice})
	return err
}
