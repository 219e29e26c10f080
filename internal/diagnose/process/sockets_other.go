//go:build !linux

package process

import "errors"

func (t Table) sockets(int) (map[uint32]socketCounters, error) {
	return nil, errors.New("only Linux shows another process's sockets")
}
