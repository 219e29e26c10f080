package ucxenv

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/testenv"
)

var updateOptions = flag.Bool("update-options", false, "rewrite options.txt from the installed UCX releases")

// describedAs maps the syntax lines of ucx_info to kinds.
var describedAs = map[string]syntaxKind{
	`memory units: <number>[b|kb|mb|gb], "inf", or "auto"`:    sizeValue,
	`unsigned long: <number>, "inf", or "auto"`:               integerAuto,
	`time value: <number>[m|s|ms|us|ns], "inf", or "auto"`:    timeAuto,
	`time value: <number>[s|us|ms|ns], "inf", or "auto"`:      timeAuto,
	`time value: <number>[m|s|ms|us|ns]`:                      timeValue,
	`time value: <number>[s|us|ms|ns]`:                        timeValue,
	`bandwidth value: <number>[T|G|M|K]B|b[[p|/]s] or "auto"`: bandwidth,
	"numbers range: <number>-<number>":                        numberRange,
	"unsigned integer":                                        integerInf, "unsigned long": integer, "integer": integer, "floating point number": decimal,
	"<y|n>": yesNo, "<yes|no|try>": yesNoTry, "<yes|no|try|auto>": yesNoAuto, "<on|off|auto>": onOffAuto,
}

func syntaxOf(description string) syntax {
	choices, isList := strings.CutPrefix(description, "comma-separated list of: ")
	switch {
	case describedAs[description] != "":
		return syntax{kind: describedAs[description]}
	case strings.HasPrefix(description, "comma-separated list (") && strings.Contains(description, `"all"`):
		return syntax{kind: allowList}
	case strings.HasPrefix(choices, "[") && isList:
		return syntax{listOf, strings.Split(strings.Trim(choices, "[]"), "|")}
	case strings.HasPrefix(choices, "["):
		return syntax{oneOf, strings.Split(strings.Trim(choices, "[]"), "|")}
	}
	return syntax{kind: anyText}
}

// widen gives a syntax that takes whatever either does, for a name that releases or transports read differently.
func widen(a, b syntax) syntax {
	if a.kind != b.kind {
		return syntax{kind: anyText}
	}
	return syntax{a.kind, slices.Compact(slices.Sorted(slices.Values(slices.Concat(a.choices, b.choices))))}
}

func optionsOfInstalledReleases(t *testing.T) map[string]syntax {
	table := map[string]syntax{}
	for _, version := range testenv.UCXVersions {
		ucx := testenv.FindUCX(t, version)
		info := exec.Command(ucx.Info(), "-caf")
		info.Env = ucx.StandInCUDA() // so that the CUDA modules load and list their options
		out, err := info.Output()
		require.NoError(t, err)
		var current syntax
		add := func(name string) {
			if _, seen := table[name]; !seen {
				table[name] = current
			}
			table[name] = widen(table[name], current)
		}
		for line := range strings.Lines(string(out)) {
			label, rest, _ := strings.Cut(line, ":")
			switch rest = strings.TrimSpace(rest); {
			case label == "# syntax":
				current = syntaxOf(rest)
			case label == "# inherits":
				for name := range strings.SplitSeq(rest, ", ") {
					add(name)
				}
			case strings.HasPrefix(line, "UCX_"):
				add(line[:strings.IndexAny(line, "= ")]) // a deprecated name has no value
			}
		}
	}
	return table
}

func TestOptionTableMatchesRealUCX(t *testing.T) {
	groups := map[string][]string{}
	for name, s := range optionsOfInstalledReleases(t) {
		heading := strings.Join(append([]string{string(s.kind)}, s.choices...), " ")
		groups[heading] = append(groups[heading], name)
	}
	var want strings.Builder
	fmt.Fprintf(&want, "# Generated from the option names of UCX %s. Do not edit.\n", strings.Join(testenv.UCXVersions, ", "))
	for _, heading := range slices.Sorted(maps.Keys(groups)) {
		fmt.Fprintf(&want, "\n[%s]\n%s\n", heading, strings.Join(slices.Sorted(slices.Values(groups[heading])), "\n"))
	}
	if *updateOptions {
		require.NoError(t, os.WriteFile("options.txt", []byte(want.String()), 0o644))
		return
	}
	assert.Equal(t, want.String(), optionTable, "run: go test ./ucxenv -update-options")
}

func TestValueChecksAgreeWithUCXInfo(t *testing.T) {
	switches := []string{"y", "Y", "NO", "on", "ON", "1", "2", "true", "try", "Maybe", "auto", ""}
	numbers := []string{"4", "-1", " 7", "4x", "x4", "inf", "INF", "auto", "1.5", ".5", ""}
	times := []string{"10", "1.5s", "2m", "5ms", "1e3us", "3h", "10sec", "5 s", "inf", "auto", "AUTO", ""}
	values := map[string][]string{
		TXSegSize: {"1M", "1mb", "1024K", "256KB", "1g", "64b", "8kbytes", "1MiB", "1Mi", "1.5m", "1 m", "0x100000", `"1m"`, "1m ", "Auto", ""},
		PutEnable: switches, "UCX_TCP_EP_BIND_SRC_ADDR": switches, "UCX_TM_SW_RNDV": switches,
		MaxIOV: numbers, "UCX_MAX_RNDV_LANES": numbers, "UCX_TCP_KEEPCNT": numbers, "UCX_TCP_TX_GROW_FACTOR": numbers,
		"UCX_TCP_KEEPIDLE": times, "UCX_RESOLVE_REMOTE_EP_ID": switches,
		"UCX_TCP_MAX_BW": {"auto", "2200MBs", "25Gbps", "1.5GB/s", "10 GBs", "100bps", "10G", "10gbps", "2200", "1GiBs", ""},
		PortRange:        {"40000-40009", "0", "40000:40009", "-5", "5-", "any", ""},
		RndvScheme:       {"put_zcopy", "PUT_ZCOPY", "put", ""},
		"UCX_TCP_ALLOC":  {"heap", "mmap,heap", "heap,stack", "HEAP"},
		TLS:              {"all", "tcp", "^rc,ud", "all,tcp", "tcp,all"},
	}
	ucx := testenv.FindUCX(t, "1.20.1") // the ucx_info of 1.22 takes 0.4 s to start
	for name, tried := range values {
		require.True(t, IsOption(name), name)
		for _, value := range tried {
			info := exec.Command(ucx.Info(), "-c")
			info.Env = []string{name + "=" + value}
			out, _ := info.CombinedOutput() // its exit status does not tell
			require.Contains(t, string(out), "UCX_LOG_LEVEL=")
			assert.Equal(t, strings.Contains(string(out), "Invalid value for"), CheckValue(name, value) != nil, "%s=%q", name, value)
		}
	}
}

func TestIsOptionKnowsAliasesAndInheritedForms(t *testing.T) {
	for _, name := range []string{TXSegSize, "UCX_MAX_RNDV_LANES", "UCX_IB_SEG_SIZE", "UCX_MAX_NUM_EPS", "UCX_CUDA_IPC_CACHE"} {
		assert.True(t, IsOption(name), name)
	}
	for _, name := range []string{"UCX_TX_SEG_SIZE", "UCX_TCP_IFACE", "UCX_HOME", "ucx_tls", ""} {
		assert.False(t, IsOption(name), name)
	}
}

func TestNearestOption(t *testing.T) {
	for name, want := range map[string]string{
		"UCX_ZCOPY_THRSH":         "UCX_ZCOPY_THRESH",
		"UCX_TCP_TX_SEGSIZE":      TXSegSize,
		"UCX_TCP_RX_SEGMENT_SIZE": RXSegSize,
		"UCX_TX_SEG_SIZE":         TXSegSize,
		"UCX_NET_DEVICE":          NetDevices,
		"ucx_tls":                 TLS,
		"UCX_TCP_POLL_INTERVAL":   "",
		"UCX_HOME":                "",
	} {
		assert.Equal(t, want, NearestOption(name), name)
	}
}

func ExampleCheckValue() {
	fmt.Println(CheckValue(TXSegSize, "1m"))
	fmt.Println(CheckValue(TXSegSize, "1MiB"))
	// Output:
	// <nil>
	// UCX refuses "1MiB" for UCX_TCP_TX_SEG_SIZE, which takes a whole size such as 65536, 256k or 1m
}
