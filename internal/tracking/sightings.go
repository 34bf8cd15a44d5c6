package tracking

import "math"

// sightings counts how often keys were found present, in fixed memory. Keys that share a
// cell wear each other's count down, so the one that is read most keeps it.
type sightings struct {
	cells *[1 << 16]sighting // nil until the first key is added
}

type sighting struct {
	tag   uint16 // some bits of the hash of the key that holds the cell
	count uint16
}

func (s *sightings) cell(hash uint64) (cell *sighting, tag uint16) {
	return &s.cells[uint16(hash)], uint16(hash >> 48)
}

func (s *sightings) count(hash uint64) uint16 {
	if s.cells == nil {
		return 0
	}
	cell, tag := s.cell(hash)
	if cell.tag != tag {
		return 0
	}
	return cell.count
}

func (s *sightings) add(hash uint64) {
	if s.cells == nil {
		s.cells = new([1 << 16]sighting)
	}
	cell, tag := s.cell(hash)
	switch {
	case cell.tag == tag:
		if cell.count < math.MaxUint16 {
			cell.count++
		}
	case cell.count > 1:
		cell.count--
	default:
		*cell = sighting{tag: tag, count: 1}
	}
}
