//go:build !linux

package process

import "errors"

func (t Table) sockets(int) (map[flow]socketCounters, error) {
	return nil, errors.New("only Linux shows another process's sockets")
}
