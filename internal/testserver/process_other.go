//go:build !linux

package testserver

import "syscall"

// dieWithParent asks for nothing: without a parent-death signal, only Stop ends a server.
func dieWithParent() *syscall.SysProcAttr { return nil }
