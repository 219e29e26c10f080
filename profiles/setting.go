package profiles

import "fmt"

// The first releases that take NIXL's settings, going by the dates of the pull requests that added them.
// An older release ignores the setting without a word.
var (
	vllmThreadsFrom  = release{0, 11, 1} // num_threads
	vllmParamsFrom   = release{0, 34, 0} // ucx_backend_params
	sglangParamsFrom = release{0, 5, 12} // SGLANG_DISAGGREGATION_NIXL_BACKEND_PARAMS
)

// A Setting is Threads in the form that an engine takes. It goes on the workers that post.
type Setting struct {
	// Variable is the environment variable that holds Value. It is empty for vLLM, where Value is the
	// kv_connector_extra_config object of --kv-transfer-config.
	Variable string `json:"variable,omitempty"`
	Value    string `json:"value"` // JSON
	Needs    string `json:"needs"` // such as "vLLM 0.34.0 or later"
	from     release
}

// Setting spells threads for the engine. It leaves out a split size that is NIXL's default.
func (e Engine) Setting(threads Threads) Setting {
	// SGLang refuses values that are not strings. vLLM has a key of its own for the threads, and takes
	// NIXL's other parameters under ucx_backend_params, which is newer and so is used only where needed.
	s, name := Setting{Value: fmt.Sprintf(`"num_threads":%d`, threads.NumThreads), from: vllmThreadsFrom}, "vLLM"
	if e == SGLang {
		name = "SGLang"
		s = Setting{
			Variable: SGLangBackendParams, Value: fmt.Sprintf(`"num_threads":"%d"`, threads.NumThreads),
			from: sglangParamsFrom,
		}
	}
	switch split := fmt.Sprintf(`"split_batch_size":"%d"`, threads.SplitBatchSize); {
	case threads.SplitBatchSize == nixlSplitBatchSize:
	case e == SGLang:
		s.Value += "," + split
	default:
		s.Value, s.from = s.Value+`,"ucx_backend_params":{`+split+"}", vllmParamsFrom
	}
	s.Value, s.Needs = "{"+s.Value+"}", fmt.Sprintf("%s %s or later", name, s.from)
	return s
}

// IgnoredBy reports whether a version of the engine is known to be too old for the setting.
func (s Setting) IgnoredBy(version string) bool {
	r, err := parseRelease(version)
	return version != "" && err == nil && !r.atLeast(s.from)
}

// BlockSizeFlag is the engine's flag for Workload.BlockSize.
func (e Engine) BlockSizeFlag() string {
	if e == SGLang {
		return "--page-size"
	}
	return "--block-size"
}

// SGLangBackendParams is the variable in which SGLang takes NIXL's backend parameters, as JSON.
const SGLangBackendParams = "SGLANG_DISAGGREGATION_NIXL_BACKEND_PARAMS"
