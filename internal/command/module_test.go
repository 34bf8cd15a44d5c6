package command

import "testing"

func TestNoTwoRowsShareAnID(t *testing.T) {
	seen := map[uint8]bool{}
	rows := table.byID[1:len(table.byID):len(table.byID)]
	for place := range MaxModuleReads {
		read := NewModuleRead("TEST.GET", place, -1)
		rows = append(rows, read.InProtocol(true), read.InProtocol(false))
	}
	for _, row := range rows {
		if row.ID == 0 || seen[row.ID] {
			t.Errorf("%s has the ID %d", row.Name, row.ID)
		}
		seen[row.ID] = true
	}
}
