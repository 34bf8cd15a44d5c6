// Package hashslot maps keys to Redis Cluster's slots, exactly as Redis does: by the CRC-16 of the
// key, or of its hash tag. Which node owns a slot is left to package topology.
package hashslot

import (
	"bytes"
	"strconv"
)

const (
	// Count is the number of slots.
	Count = 16384
	// None is the slot of a command without keys.
	None = -1
	// Mixed is the slot of a command whose keys lie in several.
	Mixed = -2
)

// polynomial is that of CRC-16/XMODEM.
const polynomial = 0x1021

// tables holds the CRC-16/XMODEM of each byte followed by 0 to 7 zero bytes, so that
// eight bytes can be taken in one step.
var tables = func() (t [8][256]uint16) {
	for i := range 256 {
		crc := uint16(i) << 8
		for zeros := range t {
			for range 8 {
				crc = crc<<1 ^ polynomial*(crc>>15)
			}
			t[zeros][i] = crc
		}
	}
	return t
}()

// Of returns a key's slot. If there is anything between the key's first { and the next }, that hash
// tag alone decides it.
func Of(key []byte) int {
	if open := bytes.IndexByte(key, '{'); open >= 0 {
		if length := bytes.IndexByte(key[open+1:], '}'); length > 0 {
			key = key[open+1 : open+1+length]
		}
	}
	var crc uint16
	for t := &tables; len(key) >= 8; key = key[8:] {
		crc = t[7][byte(crc>>8)^key[0]] ^ t[6][byte(crc)^key[1]] ^
			t[5][key[2]] ^ t[4][key[3]] ^ t[3][key[4]] ^ t[2][key[5]] ^ t[1][key[6]] ^ t[0][key[7]]
	}
	for _, c := range key {
		crc = crc<<8 ^ tables[0][byte(crc>>8)^c]
	}
	return int(crc % Count)
}

// Join returns the slot of a command whose keys lie in both. Either may be None or Mixed.
func Join(a, b int) int {
	switch {
	case a == None:
		return b
	case b == None || a == b:
		return a
	}
	return Mixed
}

// OfAll returns the one slot of all the keys, or None, or Mixed.
func OfAll(keys [][]byte) int {
	slot := None
	for _, key := range keys {
		slot = Join(slot, Of(key))
	}
	return slot
}

// Tag returns a hash tag, braces included, whose slot is wanted. It never returns if no slot is.
func Tag(wanted func(slot int) bool) string {
	var digits []byte
	for i := int64(0); ; i++ {
		digits = strconv.AppendInt(digits[:0], i, 36)
		if wanted(Of(digits)) {
			return "{" + string(digits) + "}"
		}
	}
}
