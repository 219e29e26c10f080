package main

import (
	"cmp"
	"net"
	"regexp"
	"strings"

	"github.com/spf13/pflag"
	"mvdan.cc/sh/v3/shell"

	"github.com/kvtune/kvtune/internal/live"
	"github.com/kvtune/kvtune/internal/unit"
)

// endFlags select the other hosts or pods on which kvtune is to run.
type endFlags struct {
	target     live.Target
	ssh        string // the end that is not this host
	sshCommand string
	yes        bool
}

// register adds the flags of a command that only inspects workers.
func (f *endFlags) register(flags *pflag.FlagSet) {
	t := &f.target
	flags.BoolVar(&t.Kube, "kube", false, "use the running prefill and decode pods, through your kubectl")
	flags.StringVarP(&t.Kubectl.Namespace, "namespace", "n", "", "the pods' `namespace` (default kubectl's)")
	flags.StringVarP(&t.Kubectl.Selector, "selector", "l", "", "take only the pods with these `labels`")
	flags.StringVar(&t.Kubectl.Context, "context", "", "the kubectl `context` (default the current one)")
	flags.StringVar(&t.Dstack, "dstack", "", "use the replicas of this running service (`run`), through your dstack CLI")
	for _, role := range unit.Roles() {
		flags.StringVar(t.On.Of(role), string(role)+"-on", "", "the `worker` to use as "+string(role)+": ssh:HOST or pod:NAME[/CONTAINER]")
	}
	flags.StringVar(&f.sshCommand, "ssh-command", "", "the ssh `command` with its options, such as \"ssh -i key.pem\"")
	flags.StringVar(&t.Binary, "ssh-binary", "", "copy this kvtune `file` to the other hosts or pods (default this one, or a build beside it)")
}

// registerToMeasure adds those of a command that loads the link.
func (f *endFlags) registerToMeasure(flags *pflag.FlagSet) {
	f.register(flags)
	ssh := &f.target.SSH
	flags.BoolVar(&f.yes, "yes", false, "load the link between workers that are serving, without asking")
	flags.StringVar(&f.ssh, "ssh", "", "start the agent on this `host` through ssh, and remove it afterwards")
	flags.StringVar(&ssh.Libraries.NIXL, "ssh-nixl-lib", "", "`path` of that host's libnixl_capi.so (default the same path as here, then a search)")
	flags.StringVar(&ssh.Libraries.UCX, "ssh-ucx-lib", "", "`path` of that host's libucp (default the same path as here, then a search)")
	flags.StringArrayVar(&ssh.Env, "ssh-env", nil, "set `NAME=VALUE` for that agent, such as CUDA_VISIBLE_DEVICES=1; may be repeated")
}

var (
	envAssignment = regexp.MustCompile(`^[A-Za-z_]\w*=`)
	podName       = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*(?:/[a-z0-9][a-z0-9-]*)?$`)
	runName       = regexp.MustCompile(`^\w[\w.-]*$`)
)

// resolve builds the target, and refuses flags that would have no effect or a surprising one. With --ssh, here is this
// host's role.
func (f *endFlags) resolve(flags *pflag.FlagSet, here unit.Role) (t live.Target, err error) {
	t = f.target
	if flags.Changed("ssh") {
		if t.Given() {
			return t, usagef("--ssh makes this host one end, so it goes with none of --kube, --dstack, --prefill-on and --decode-on")
		} else if err := checkDestination("--ssh ", f.ssh); err != nil {
			return t, err
		}
		*t.On.Of(here.Other()) = live.SSHPrefix + f.ssh
	}
	usesSSH, usesKubectl := t.Dstack != "", t.Kube
	for _, role := range unit.Roles() {
		flag, end := "--"+string(role)+"-on", t.On.Of(role)
		if rest, asKubectl := strings.CutPrefix(*end, "pod/"); asKubectl {
			*end = live.PodPrefix + rest
		} else if strings.HasPrefix(*end, "ssh://") {
			*end = live.SSHPrefix + *end
		}
		if destination, isHost := strings.CutPrefix(*end, live.SSHPrefix); isHost {
			usesSSH, err = true, cmp.Or(err, checkDestination(flag+" "+live.SSHPrefix, destination))
		} else if name, isPod := strings.CutPrefix(*end, live.PodPrefix); isPod && podName.MatchString(name) {
			usesKubectl = true
		} else if flags.Changed(flag[2:]) {
			return t, usagef("%s takes ssh:HOST or pod:NAME[/CONTAINER], not %q", flag, *end)
		}
	}
	switch {
	case err != nil:
		return t, err
	case flags.Changed("dstack") && (!runName.MatchString(t.Dstack) || t.Kube):
		return t, usagef("--dstack takes the name of a run, and does not go with --kube")
	case !usesKubectl && t.Kubectl != live.Kubectl{}, !t.Kube && t.Kubectl.Selector != "":
		return t, usagef("--namespace, --selector and --context need --kube")
	case !t.Given() && cmp.Or(t.Binary, t.SSH.Libraries.NIXL, t.SSH.Libraries.UCX) != "", !usesSSH && (f.sshCommand != "" || len(t.SSH.Env) > 0):
		return t, usagef("the --ssh-... flags need --ssh HOST, or another end that ssh reaches")
	case t.Given() && flags.Changed("token-file"):
		return t, usagef("a kvtune that is started from here gets a token of its own, so this takes no --token-file")
	}
	for _, assignment := range t.SSH.Env {
		if !envAssignment.MatchString(assignment) {
			return t, usagef("--ssh-env takes NAME=VALUE, not %q", assignment)
		}
	}
	if t.SSH.Command, err = shell.Fields(cmp.Or(f.sshCommand, "ssh"), nil); err != nil || len(t.SSH.Command) == 0 {
		return t, usagef("--ssh-command takes a program and its options, not %q", f.sshCommand)
	}
	return t, nil
}

// checkDestination checks an ssh destination. For messages, lead is what precedes it on the command line.
func checkDestination(lead, destination string) error {
	if destination == "" || strings.HasPrefix(destination, "-") || strings.ContainsAny(destination, " \t\n") {
		return usagef("%s takes a host as ssh does, not %q; options go in --ssh-command", strings.TrimSpace(lead), destination)
	}
	if host, port, err := net.SplitHostPort(destination); err == nil && !strings.Contains(destination, "/") {
		return usagef("ssh takes a port in this form: %sssh://%s", strings.TrimSuffix(lead, live.SSHPrefix), net.JoinHostPort(host, port))
	}
	return nil
}
