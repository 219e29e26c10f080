package profiles

import "encoding/json"

// flatLayers is how earlier releases saved a model's layers: three counts, with one shape of head for all.
type flatLayers struct {
	FullLayers    int         `json:"full_layers"`
	SlidingLayers int         `json:"sliding_layers"`
	Window        int         `json:"window"`
	LinearLayers  int         `json:"linear_layers"`
	KVHeads       int         `json:"kv_heads"`
	HeadDim       int         `json:"head_dim"`
	LatentDim     int         `json:"latent_dim"`
	IndexDim      int         `json:"index_dim"`
	State         LinearState `json:"state"`
}

// UnmarshalJSON reads a model as any release saved it.
func (m *Model) UnmarshalJSON(data []byte) error {
	type current Model // without this method
	var saved struct {
		current
		flatLayers
	}
	if err := json.Unmarshal(data, &saved); err != nil {
		return err
	}
	*m = Model(saved.current)
	if m.Layers == nil {
		m.Layers = saved.kinds()
	}
	return nil
}

func (f flatLayers) kinds() []LayerKind {
	full := LayerKind{
		Count: f.FullLayers, KVHeads: f.KVHeads, LatentDim: f.LatentDim, KeyDim: f.HeadDim, ValueDim: f.HeadDim,
		Index: Index{Dim: f.IndexDim, FP8: f.IndexDim > 0},
	}
	sliding := full
	sliding.Count, sliding.Window = f.SlidingLayers, f.Window
	return groupLayers(full, sliding, LayerKind{Count: f.LinearLayers, State: f.State})
}
