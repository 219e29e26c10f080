package report

// A server that has just started keeps each request's KV in few large pieces. After many requests its KV cache is
// fragmented, and the same KV is many small ones. JSON calls the two "fresh" and "aged".
const (
	freshColumn, agedColumn = "just started", "fragmented"
	freshServer             = "a server that has just started"
	agedServer              = "a server whose KV cache has become fragmented"
)
