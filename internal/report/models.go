package report

import (
	"fmt"
	"slices"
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
	Notes      []string   `json:"notes,omitempty"`      // why the sizes may differ from an engine's
}

// ListModel works out the sizes of a model's row.
func ListModel(model profiles.Model, dtype profiles.KVDType) ListedModel {
	listed := ListedModel{Model: model, BytesPerToken: model.BytesPerToken(dtype), StateBytes: model.StateBytes(), Notes: model.Notes(dtype)}
	if model.Window() > 0 {
		listed.PastWindow = model.BytesPerTokenPastWindow(dtype)
	}
	return listed
}

// Models prints the list.
func (p *Printer) Models(list ModelList) {
	rows := [][]string{{"model", "parameters", "layers", "KV heads", "bytes/token", ""}}
	var notes []string
	for _, m := range list.Models {
		rows, notes = append(rows, m.row()), append(notes, m.Notes...)
	}
	p.heading(fmt.Sprintf("Models, with KV in %s", list.KVDType))
	p.table(rows)
	for _, note := range notes {
		p.gap()
		p.wrap(plain, "", "Note: "+note)
	}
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

func (m ListedModel) row() []string {
	layers := 0
	var heads, remarks []string
	for _, kind := range m.Layers {
		layers += kind.Count
		if shape := headShape(kind); kind.Attends() && !slices.Contains(heads, shape) {
			heads = append(heads, shape)
		}
	}
	if m.Window() > 0 {
		remarks = append(remarks, fmt.Sprintf("%d past %d tokens", m.PastWindow, m.Window()))
	}
	if m.StateBytes > 0 {
		remarks = append(remarks, fmt.Sprintf("plus %s of state", m.StateBytes))
	}
	if len(m.Notes) > 0 {
		remarks = append(remarks, "see note")
	}
	return []string{
		m.Name, parameters(m.Weights), strconv.Itoa(layers), strings.Join(heads, ", "),
		strconv.FormatInt(int64(m.BytesPerToken), 10), strings.Join(remarks, ", "),
	}
}

func headShape(kind profiles.LayerKind) string {
	switch {
	case kind.LatentDim > 0:
		return fmt.Sprintf("MLA %d", kind.LatentDim)
	case kind.KeyDim != kind.ValueDim:
		return fmt.Sprintf("%d x %d/%d", kind.KVHeads, kind.KeyDim, kind.ValueDim)
	}
	return fmt.Sprintf("%d x %d", kind.KVHeads, kind.KeyDim)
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
