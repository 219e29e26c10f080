//go:build linux && !noucx

package ucx

import (
	"errors"
	"regexp"
	"runtime"
	"slices"
	"unsafe"

	"github.com/kvtune/kvtune/transport/internal/native"
)

var (
	optionLine = regexp.MustCompile(`(?m)^(?:# inherits: .*|UCX_\w+=)`)
	optionName = regexp.MustCompile(`UCX_\w+`)
)

// OptionNames lists the variables that a library and its modules read, inherited forms included, as `ucx_info -cf` does.
func OptionNames(library string) ([]string, Info, error) {
	l, err := loadLibrary(library)
	if err != nil {
		return nil, Info{}, err
	}
	var (
		loadModules func(components *uintptr, count *uint32) status
		openStream  func(text **byte, length *uintptr) uintptr
		closeStream func(stream uintptr) int32
		printAll    func(stream uintptr, prefix string, flags uint32, tables, filter uintptr)
		free        func(*byte)
	)
	o := native.Load(library)
	native.Bind(o, "uct_query_components", &loadModules)
	native.Bind(o, "open_memstream", &openStream)
	native.Bind(o, "fclose", &closeStream)
	native.Bind(o, "free", &free)
	native.Bind(o, "ucs_config_parser_print_all_opts", &printAll)
	tables := o.Address("ucs_config_global_list")
	if o.Err != nil {
		return nil, l.info, o.Err
	}
	if err := l.check("uct_query_components", loadModules(new(uintptr), new(uint32))); err != nil {
		return nil, l.info, err
	}
	// The stream writes to these until it is closed, so they must not live on a stack, which can move.
	var pinner runtime.Pinner
	defer pinner.Unpin()
	out := &struct {
		text   *byte
		length uintptr
	}{}
	pinner.Pin(out)
	stream := openStream(&out.text, &out.length)
	if stream == 0 {
		return nil, l.info, errors.New("open_memstream failed")
	}
	const valuesDocsAndHidden = 0x1 | 0x4 | 0x8
	printAll(stream, "UCX_", valuesDocsAndHidden, tables, 0)
	closeStream(stream)
	defer free(out.text)
	var names []string
	for _, line := range optionLine.FindAllString(string(unsafe.Slice(out.text, out.length)), -1) {
		names = append(names, optionName.FindAllString(line, -1)...)
	}
	slices.Sort(names)
	return slices.Compact(names), l.info, nil
}
