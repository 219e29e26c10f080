package profiles

// A Workload is a model, an engine and the requests that they serve.
type Workload struct {
	InputTokens int `json:"input_tokens"`
}
