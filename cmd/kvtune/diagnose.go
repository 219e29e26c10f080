package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/diagnose/collect"
	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
)

type diagnoseFlags struct {
	evidence           evidenceFlags
	peer               peerFlags
	workload           workloadFlags
	linkRate, flowRate unit.Rate
	memory             string
	save, html         string
	minRate            unit.Rate
}

func newDiagnoseCommand() *cobra.Command {
	var f diagnoseFlags
	cmd := &cobra.Command{
		Use:   "diagnose [HOST[:PORT]]",
		Short: "Say why prefill/decode throughput is low, from env, logs, metrics, a running worker or the link",
		Long: `Say why prefill/decode throughput is low, from whatever evidence there is, in any combination.

It gives a verdict, then each cause with its evidence and its fix, then what could not be checked.
It only reads, and sends nothing to the workers but a scrape of a metrics URL that you name.
With --kube or --dstack it gathers all of that itself, from every running worker, and loads no link.
With HOST it also probes the link to kvtune serve there, which loads that link for some seconds.`,
		Example: `  kvtune diagnose --kube --save before.json
  kvtune diagnose --kube --from kv.json --before before.json --html after.html
  kvtune diagnose --prefill-env p.env --decode-env d.env --decode-log decode.log
  kubectl logs decode-0 | kvtune diagnose --decode-log - --config deploy.yaml
  kvtune diagnose --decode-metrics http://10.0.0.6:8000/metrics --link-gbps 25
  kvtune diagnose --pid auto --from kv.json --save diagnosis.json`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	f.evidence.register(flags)
	f.peer.ends.register(flags)
	flags.Var(rateFlag(&f.linkRate), "link-gbps", "what many flows get between the hosts, as from iperf3 -P 8")
	flags.Var(rateFlag(&f.flowRate), "flow-gbps", "what one flow gets")
	flags.Var(choiceFlag(&f.memory, "cuda", "host"), "memory", "where the workers keep KV (default cuda)")
	flags.StringVar(&f.save, "save", "", "write the diagnosis and its facts to this `file`, for --from")
	flags.StringVar(&f.html, "html", "", "write the diagnosis to this `file`, as one page that needs no other")
	flags.Var(rateFlag(&f.minRate), "min-gbps", "exit with 3 if the workers' KV rate is below this, or is not seen")
	f.peer.register(flags)
	flags.Lookup("role").Usage = "what this host is, and a --pid whose command line does not show it"
	f.workload.register(flags)
	// No workload is assumed here, so the other commands' defaults would mislead.
	for _, name := range slices.Concat(modelFlagNames, shapeFlagNames, []string{"concurrency"}) {
		flags.Lookup(name).DefValue = ""
	}
	return cmd
}

func (f *diagnoseFlags) run(cmd *cobra.Command, args []string) error {
	progress := report.NewProgress(cmd.ErrOrStderr())
	request, err := f.request(cmd, args, progress)
	if err != nil {
		return err
	}
	if err := f.checkOutputs(cmd, f.evidence.files()); err != nil {
		return err
	}
	facts, err := request.Facts(cmd.Context())
	progress.Done()
	if err != nil {
		return err
	}
	// Only now is it known which files a folder or a deployment file led to.
	if err := f.checkOutputs(cmd, collect.SettingFiles(facts)); err != nil {
		return err
	}
	diagnosis := diagnose.Judge(facts)
	// The files come first, since a reader such as head can end the program while it prints.
	if err := errors.Join(f.saveFacts(diagnosis, facts), f.savePage(diagnosis), emit(cmd, diagnosis, (*report.Printer).Diagnosis)); err != nil {
		return err
	}
	return cmp.Or(gate(diagnosis.Rate, f.minRate, ""), verdictOf(diagnosis.Findings))
}

func (f *diagnoseFlags) request(cmd *cobra.Command, args []string, progress *report.Progress) (r collect.Request, err error) {
	target, err := f.peer.ends.resolve(cmd.Flags(), f.peer.role)
	if err != nil {
		return r, err
	}
	f.evidence.sources.Live = target
	sources, host, err := f.evidence.resolve(args)
	switch {
	case err != nil:
		return r, err
	case host == "" && !f.evidence.given() && f.linkRate == 0 && f.flowRate == 0:
		return r, usagef("nothing to diagnose: give an env, a log, metrics, a deployment file, a --pid, a HOST, --kube or --dstack RUN")
	case host != "" && target.Given():
		return r, usagef("a HOST is probed from here, which says nothing of the workers' link; pass the result of kvtune probe %s with --from", target.Flags())
	case f.linkRate > 0 && f.flowRate > f.linkRate:
		return r, usagef("--flow-gbps is one flow's rate, and cannot be above --link-gbps")
	}
	r = collect.Request{Sources: sources, LinkRate: f.linkRate, FlowRate: f.flowRate, Workload: workloadStatement(&f.workload)}
	r.Role, r.Stdin, r.Progress, r.Announce = f.peer.role, cmd.InOrStdin(), progress.Step, announce
	r.Secrets = []string{os.Getenv(tokenVariable)}
	if f.memory != "" {
		r.HostMemory = new(f.memory == "host")
	}
	if host != "" {
		r.Probe = func() (*probe.Link, error) {
			progress.Done() // the probe shows its own
			probed, err := (&measurement{cmd: cmd, peer: &f.peer, host: host}).run(tune.Task{}, trial.Local{})
			if err != nil {
				return nil, err
			}
			return probed.Link, nil
		}
	}
	return r, nil
}

func (f *diagnoseFlags) checkOutputs(cmd *cobra.Command, inputs []string) error {
	if f.save != "" && (filepath.Clean(f.save) == filepath.Clean(f.html) || textfile.IsAmong(f.save, []string{f.html})) {
		return usagef("--save and --html name the same file")
	}
	return cmp.Or(checkOutput(cmd, "save", f.save, inputs...), checkOutput(cmd, "html", f.html, inputs...))
}

func (f *diagnoseFlags) saveFacts(diagnosis diagnose.Diagnosis, facts *diagnose.Facts) error {
	if f.save == "" {
		return nil
	}
	diagnosis.Facts = facts
	return result.Save(f.save, diagnosis)
}

func (f *diagnoseFlags) savePage(diagnosis diagnose.Diagnosis) error {
	if f.html == "" {
		return nil
	}
	page, err := report.DiagnosisHTML(diagnosis, version(), time.Now().UTC())
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", f.html, err)
	}
	return textfile.Write(f.html, page, textfile.Public)
}
