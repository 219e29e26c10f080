//go:build !linux

package window

func preferHugePages([]byte) {}
