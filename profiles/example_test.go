package profiles_test

import (
	"fmt"
	"log"

	"github.com/kvtune/kvtune/profiles"
)

func ExampleWorkload_Transfer() {
	model, err := profiles.LoadModel("Qwen3-8B")
	if err != nil {
		log.Fatal(err)
	}
	workload := profiles.DefaultWorkload()
	workload.Model, workload.InputTokens, workload.EngineVersion = model, 6000, "0.28.0"
	transfer, err := workload.Transfer()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("a %s of %s in %d descriptors, or %d on an aged server\n",
		transfer.Op, transfer.Bytes, transfer.Descriptors, transfer.AgedDescriptors)
	// Output: a read of 843.75 MiB in 36 descriptors, or 13500 on an aged server
}

func ExampleEngine_Setting() {
	threads := profiles.Threads{NumThreads: 8, SplitBatchSize: 4}
	sglang := profiles.SGLang.Setting(threads)
	fmt.Printf("%s=%s\n", sglang.Variable, sglang.Value)
	fmt.Println(profiles.VLLM.Setting(threads).Value)
	fmt.Println(profiles.VLLM.Setting(profiles.Threads{NumThreads: 8, SplitBatchSize: 1024}).Value)
	// Output:
	// SGLANG_DISAGGREGATION_NIXL_BACKEND_PARAMS={"num_threads":"8","split_batch_size":"4"}
	// {"num_threads":8,"ucx_backend_params":{"split_batch_size":"4"}}
	// {"num_threads":8}
}
