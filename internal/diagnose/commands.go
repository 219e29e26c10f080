package diagnose

// These are the commands that a diagnosis suggests. Where kvtune found the running workers itself,
// a command finds them the same way, and otherwise it has placeholders for the user to fill in.

func (f *Facts) tuneCommand() string {
	return f.measureLinkCommand("kvtune tune PREFILL_HOST --out kv.json  # with kvtune serve running there")
}

func (f *Facts) probeCommand() string {
	return f.onTarget("probe", " --out link.json  # then pass that with --from", "kvtune probe PREFILL_HOST  # with kvtune serve running there")
}

func (f *Facts) measureLinkCommand(byHand string) string {
	return f.onTarget("tune", " --out kv.json  # then pass that with --from", byHand)
}

func (f *Facts) underLoadCommand(byHand string) string {
	return f.onTarget("diagnose", "  # under load", byHand)
}

func (f *Facts) onTarget(subcommand, rest, byHand string) string {
	if f.Target == "" {
		return byHand
	}
	return "kvtune " + subcommand + " " + f.Target + rest
}
