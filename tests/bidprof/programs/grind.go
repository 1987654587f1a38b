// SPDX-License-Identifier: GPL-2.0

package main

var sink uint64

func inner(i uint64) { sink += i * i }

func middle(i uint64) { inner(i + sink) }

//go:noinline
func grind() {
	for i := uint64(0); i < 1000; i++ {
		middle(i)
	}
}

func main() { grind() }
