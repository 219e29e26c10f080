package multipath

import (
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// The commands and attributes of the generic netlink family mptcp_pm, as in linux/mptcp_pm.h.
const (
	addEndpoint, deleteEndpoint, getEndpoint, setLimits, getLimits = 1, 2, 3, 5, 6

	attrEndpoint, attrAccepted, attrSubflows = 1, 2, 3

	attrFamily, attrID, attrIPv4, attrIPv6, attrPort, attrFlags = 1, 2, 3, 4, 5, 6

	flagSignal = 1
)

// A pathManager is the kernel's, in this network namespace. Its value is the number of its netlink family.
type pathManager uint16

func openPathManager() (pathManager, error) {
	family, err := netlink.GenlFamilyGet("mptcp_pm")
	if err != nil {
		return 0, err
	}
	return pathManager(family.ID), nil
}

// attributes are those of one answer, by type.
type attributes map[uint16][]byte

func attributesOf(data []byte) (attributes, error) {
	list, err := nl.ParseRouteAttr(data)
	found := attributes{}
	for _, attribute := range list {
		found[attribute.Attr.Type&nl.NLA_TYPE_MASK] = attribute.Value
	}
	return found, err
}

// number reads an attribute of one, two or four bytes. One that is absent is zero.
func (a attributes) number(kind uint16) uint32 {
	switch value := a[kind]; len(value) {
	case 1:
		return uint32(value[0])
	case 2:
		return uint32(nl.NativeEndian().Uint16(value))
	case 4:
		return nl.NativeEndian().Uint32(value)
	}
	return 0
}

func (m pathManager) call(command uint8, flags int, arguments ...*nl.RtAttr) ([]attributes, error) {
	const version = 1
	request := nl.NewNetlinkRequest(int(m), flags)
	request.AddRawData([]byte{command, version, 0, 0})
	for _, argument := range arguments {
		request.AddRawData(argument.Serialize())
	}
	messages, err := request.Execute(unix.NETLINK_GENERIC, 0)
	answers := make([]attributes, len(messages))
	for i := 0; i < len(messages) && err == nil; i++ {
		answers[i], err = attributesOf(messages[i][nl.SizeofGenlmsg:])
	}
	return answers, err
}

// limits bound each connection's further flows, and the announcements that it follows.
type limits struct{ subflows, accepted uint32 }

func (m pathManager) limits() (limits, error) {
	answers, err := m.call(getLimits, 0)
	if err != nil {
		return limits{}, err
	}
	return limits{answers[0].number(attrSubflows), answers[0].number(attrAccepted)}, nil
}

func (m pathManager) setLimits(l limits) error {
	_, err := m.call(setLimits, unix.NLM_F_ACK, nl.NewRtAttr(attrSubflows, nl.Uint32Attr(l.subflows)), nl.NewRtAttr(attrAccepted, nl.Uint32Attr(l.accepted)))
	return err
}

// An endpoint with a port is announced to every peer, and the kernel listens there for further flows.
type endpoint struct {
	id uint8
	netip.AddrPort
}

func (m pathManager) endpoints() ([]endpoint, error) {
	answers, err := m.call(getEndpoint, unix.NLM_F_DUMP)
	all := make([]endpoint, len(answers))
	for i := 0; i < len(answers) && err == nil; i++ {
		var fields attributes
		fields, err = attributesOf(answers[i][attrEndpoint])
		address, _ := netip.AddrFromSlice(append(fields[attrIPv4], fields[attrIPv6]...)) // it has one of the two
		all[i] = endpoint{uint8(fields.number(attrID)), netip.AddrPortFrom(address, uint16(fields.number(attrPort)))}
	}
	return all, err
}

func naming(id uint8) *nl.RtAttr {
	fields := nl.NewRtAttr(attrEndpoint|unix.NLA_F_NESTED, nil)
	fields.AddRtAttr(attrID, []byte{id})
	return fields
}

func (m pathManager) add(e endpoint) error {
	family, kind := uint16(unix.AF_INET), attrIPv4
	if e.Addr().Is6() {
		family, kind = unix.AF_INET6, attrIPv6
	}
	fields := naming(e.id)
	fields.AddRtAttr(attrFamily, nl.Uint16Attr(family))
	fields.AddRtAttr(kind, e.Addr().AsSlice())
	fields.AddRtAttr(attrPort, nl.Uint16Attr(e.Port()))
	fields.AddRtAttr(attrFlags, nl.Uint32Attr(flagSignal))
	_, err := m.call(addEndpoint, unix.NLM_F_ACK, fields)
	return err
}

func (m pathManager) remove(id uint8) error {
	_, err := m.call(deleteEndpoint, unix.NLM_F_ACK, naming(id))
	return err
}
