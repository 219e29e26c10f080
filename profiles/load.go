package profiles

import (
	"fmt"

	"github.com/kvtune/kvtune/internal/finding"
)

// LoadModel finds a model by name.
func LoadModel(name string) (Model, error) {
	if model, ok := builtinModel(name); ok {
		return model, nil
	}
	return Model{}, finding.WithHint(fmt.Errorf("unknown model %q", name), "did you mean %s?", nearestModel(name))
}
