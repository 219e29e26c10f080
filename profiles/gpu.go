package profiles

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
)

// A GPU is an accelerator's spec-sheet figures. TFLOPS are dense; headlines with sparsity are twice these.
type GPU struct {
	Name      string  `json:"name"`
	TFLOPS    float64 `json:"tflops"`              // bf16
	FP8TFLOPS float64 `json:"fp8_tflops,omitzero"` // zero where it has no fp8 units
	MemoryGB  float64 `json:"memory_gb"`
	MemoryGBs float64 `json:"memory_gb_per_second"`
}

// GPUs lists the built-in GPUs. Of the variants of one GPU, the first is what its bare name means.
func GPUs() []GPU {
	return []GPU{
		{"L4", 121, 242, 24, 300},
		{"L40S", 362, 733, 48, 864},
		{"A10", 125, 0, 24, 600},
		{"A10G", 70, 0, 24, 600},
		{"A100-80GB-SXM", 312, 0, 80, 2039},
		{"A100-80GB-PCIe", 312, 0, 80, 1935},
		{"A100-40GB", 312, 0, 40, 1555},
		{"H100-SXM", 989, 1979, 80, 3350},
		{"H100-PCIe", 756, 1513, 80, 2000},
		{"H200-SXM", 989, 1979, 141, 4800},
		{"H20-96GB", 148, 296, 96, 4000},
		{"H20-141GB", 148, 296, 141, 4800},
		{"B200", 2250, 4500, 180, 8000},
		{"B300", 2250, 4500, 288, 8000},
		{"GB200", 2500, 5000, 186, 8000},
		{"GB300", 2500, 5000, 288, 8000},
		{"RTX-PRO-6000-Server", 468, 936, 96, 1597},
		{"RTX-PRO-6000-Workstation", 504, 1008, 96, 1792},
		{"MI300X", 1307, 2615, 192, 5300},
		{"MI325X", 1307, 2615, 256, 6000},
		{"MI355X", 2500, 5000, 288, 8000},
	}
}

var (
	gpuNoise = regexp.MustCompile(`\b(nvidia|amd|instinct|tesla|blackwell|edition|ac|oam|nvl72|hbm\d?e?)\b`)
	gpuWord  = regexp.MustCompile(`sxm|pcie|\d+ ?gb\b|rtx.?pro.?6000|[a-z]*\d+[a-z]*|[a-z]+`)
	sxmModel = regexp.MustCompile(`sxm\d`)
)

// gpuWords splits a name as nvidia-smi, dstack or a person writes it.
func gpuWords(name string) []string {
	name = sxmModel.ReplaceAllString(gpuNoise.ReplaceAllString(strings.ToLower(strings.ReplaceAll(name, "_", " ")), ""), "sxm")
	words := gpuWord.FindAllString(name, -1)
	for i, word := range words {
		words[i] = strings.NewReplacer(" ", "", "-", "").Replace(word)
	}
	return words
}

// FindGPU looks a GPU up by name, in any letter case: H100, h100-pcie, A100:40GB or NVIDIA A100-SXM4-80GB.
func FindGPU(name string) (GPU, error) {
	words := gpuWords(name)
	var names []string
	for _, gpu := range GPUs() {
		names = append(names, gpu.Name)
		known := append(gpuWords(gpu.Name), fmt.Sprintf("%.0fgb", gpu.MemoryGB))
		// A form factor tells variants apart only where the built-in name has one.
		if !slices.Contains(known, "sxm") && !slices.Contains(known, "pcie") {
			known = append(known, "sxm", "pcie")
		}
		stranger := func(word string) bool { return !slices.Contains(known, word) }
		if slices.Contains(words, known[0]) && !slices.ContainsFunc(words, stranger) {
			return gpu, nil
		}
	}
	// Cards whose names differ by one letter are different cards, so none is offered as what was meant.
	return GPU{}, finding.WithHint(fmt.Errorf("unknown GPU %q", name), "the built-in GPUs are %s", strings.Join(names, ", "))
}
