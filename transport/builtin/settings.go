package builtin

import (
	"fmt"
	"net"
	"strings"

	"github.com/kvtune/kvtune/ucxenv"
)

// settings are the UCX options that change how this transport chunks.
type settings struct {
	segments               ucxenv.Segments
	directPut              bool
	sendBuffer, recvBuffer ucxenv.Bytes // zero leaves the kernel's autotuning on
}

func settingsOf(env ucxenv.Set) (settings, error) {
	segments, err := env.Segments()
	if err != nil {
		return settings{}, err
	}
	if segments.TX <= headerSize || segments.TX > segments.RX {
		return settings{}, fmt.Errorf("the TX segment (%s) must be above %d bytes and no larger than the RX segment (%s)",
			segments.TX, headerSize, segments.RX)
	}
	s := settings{segments: segments, directPut: !env.IsOff(ucxenv.PutEnable)}
	for name, size := range map[string]*ucxenv.Bytes{ucxenv.SendBuffer: &s.sendBuffer, ucxenv.RecvBuffer: &s.recvBuffer} {
		if value, set := env[name]; set && !strings.EqualFold(value, "auto") {
			if *size, err = ucxenv.ParseSize(value); err != nil {
				return settings{}, fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return s, nil
}

func (s settings) apply(conn *net.TCPConn) error {
	if s.sendBuffer > 0 {
		if err := conn.SetWriteBuffer(int(s.sendBuffer)); err != nil {
			return err
		}
	}
	if s.recvBuffer > 0 {
		return conn.SetReadBuffer(int(s.recvBuffer))
	}
	return nil
}
