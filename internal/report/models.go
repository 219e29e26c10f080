package report

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

// A ModelList is the document of kvtune models.
type ModelList struct {
	result.Header
	KVDType profiles.KVDType `json:"kv_dtype"`
	Models  []ListedModel    `json:"models"`
	GPUs    []profiles.GPU   `json:"gpus,omitempty"`
}

// A ListedModel is a model and the KV that it keeps.
type ListedModel struct {
	profiles.Model
	BytesPerToken unit.Bytes `json:"bytes_per_token"` // in all attention layers
	// PastWindow is what each token adds once the prompt is longer than the sliding window.
	PastWindow unit.Bytes `json:"bytes_per_token_past_window,omitzero"`
	StateBytes unit.Bytes `json:"state_bytes,omitzero"` // of the linear layers, for each request
}

// ListModel works out the sizes of a model's row.
func ListModel(model profiles.Model, dtype profiles.KVDType) ListedModel {
	listed := ListedModel{Model: model, BytesPerToken: model.BytesPerToken(dtype), StateBytes: model.CacheBytes(0, 1, dtype)}
	if model.SlidingLayers > 0 {
		listed.PastWindow = model.CacheBytes(model.Window+1, 1, dtype) - model.CacheBytes(model.Window, 1, dtype)
	}
	return listed
}

// Models prints the list.
func (p *Printer) Models(list ModelList) {
	rows := [][]string{{"model", "parameters", "layers", "KV heads", "bytes/token", ""}}
	for _, m := range list.Models {
		heads := fmt.Sprintf("%d x %d", m.KVHeads, m.HeadDim)
		if m.LatentDim > 0 {
			heads = fmt.Sprintf("MLA %d", m.LatentDim)
		}
		var remarks []string
		if m.SlidingLayers > 0 {
			remarks = append(remarks, fmt.Sprintf("%d past %d tokens", m.PastWindow, m.Window))
		}
		if m.StateBytes > 0 {
			remarks = append(remarks, fmt.Sprintf("plus %s of state", m.StateBytes))
		}
		rows = append(rows, []string{
			m.Name, parameters(m.Weights), strconv.Itoa(m.FullLayers + m.SlidingLayers + m.LinearLayers), heads,
			strconv.FormatInt(int64(m.BytesPerToken), 10), strings.Join(remarks, ", "),
		})
	}
	p.heading(fmt.Sprintf("Models, with KV in %s", list.KVDType))
	p.table(rows)
	if len(list.GPUs) == 0 {
		return
	}
	rows = [][]string{{"GPU", "bf16 TFLOPS", "fp8 TFLOPS", "GB", "GB/s"}}
	for _, gpu := range list.GPUs {
		fp8 := "none"
		if gpu.FP8TFLOPS > 0 {
			fp8 = fmt.Sprint(gpu.FP8TFLOPS)
		}
		rows = append(rows, []string{gpu.Name, fmt.Sprint(gpu.TFLOPS), fp8, fmt.Sprint(gpu.MemoryGB), fmt.Sprint(gpu.MemoryGBs)})
	}
	p.heading("GPUs, for kvtune plan")
	p.table(rows)
	p.gap()
	p.wrap(plain, "", "--model also takes a config.json, its folder, or an id in the local Hugging Face cache.")
}

func parameters(weights profiles.Weights) string {
	billions := func(count int64) string {
		if count >= 100e9 {
			return fmt.Sprintf("%.0fB", float64(count)/1e9)
		}
		return fmt.Sprintf("%.3gB", float64(count)/1e9)
	}
	switch {
	case weights.Total == 0:
		return "unknown"
	case weights.Experts > 0:
		return fmt.Sprintf("%s (%s active)", billions(weights.Total), billions(weights.Active))
	}
	return billions(weights.Total)
}
