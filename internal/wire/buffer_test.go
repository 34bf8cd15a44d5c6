package wire

import (
	"bytes"
	"testing"
)

func pattern(size int) []byte { return bytes.Repeat([]byte("0123456789"), size/10) }

func TestABlockIsRecycledOnlyAfterItsLastOwner(t *testing.T) {
	want := pattern(10_000)
	var first, second Buffer
	value := first.Append(nil, want)
	second.Share(&first)
	first.Release()
	first.Release()
	if !bytes.Equal(value, want) {
		t.Fatal("the bytes were recycled while they had an owner")
	}
	second.Release()
	if bytes.Contains(value, want[:10]) {
		t.Error("the recycled bytes were not poisoned")
	}
}

func TestAbandonedAndAdoptedBytesAreNeverRecycled(t *testing.T) {
	want := pattern(10_000)
	var abandoned, other, adopter Buffer
	value := abandoned.Append(nil, want)
	other.Share(&abandoned)
	abandoned.Abandon()
	other.Release()
	adopter.Adopt(value)
	adopter.Release()
	if !bytes.Equal(value, want) {
		t.Error("the bytes were recycled")
	}
}

func TestABlockIsAtMostAQuarterLargerThanWasAskedFor(t *testing.T) {
	sizeOfClass := map[int]int{}
	for size := MinBuffer + 1; size <= maxPooled; size++ {
		class, blockSize := classOf(size)
		if sizeOfClass[class] == 0 {
			sizeOfClass[class] = blockSize
		}
		if class >= classes || sizeOfClass[class] != blockSize || blockSize < size || blockSize > size+size/4 {
			t.Fatalf("%d bytes get a block of %d, in class %d", size, blockSize, class)
		}
	}
}

func TestThePoolIsBoundedAndEmptiesWhenUnused(t *testing.T) {
	p := &pool{trimming: true} // so that only the test trims it
	var taken []*block
	for range 2 * maxIdle / maxPooled {
		taken = append(taken, p.get(maxPooled))
	}
	for _, b := range taken {
		p.put(b)
	}
	if p.idle != maxIdle {
		t.Errorf("the pool holds %d bytes", p.idle)
	}
	p.trim()
	inUse := p.get(maxPooled)
	p.put(inUse)
	p.trim()
	if p.get(maxPooled) != inUse || p.take(inUse.class) != nil {
		t.Error("the pool has not kept just the block that was used")
	}
}

// recordingConn is a Conn that keeps what it is given as a driver does.
type recordingConn struct {
	Conn
	pieces [][]byte
}

func (c *recordingConn) Write(p []byte) { c.pieces = append(c.pieces, bytes.Clone(p)) }

func (c *recordingConn) Give(p []byte, in *Buffer) {
	new(Buffer).Share(in)
	c.pieces = append(c.pieces, p)
}

func TestAnOutboxKeepsItsBytesAfterTheirOwnersHaveGone(t *testing.T) {
	want := pattern(10_000)
	var outbox Outbox
	var right, wrong Buffer
	shared := right.Append(nil, want)
	misplaced := wrong.Append(nil, want)
	outbox.Write([]byte("<"))
	outbox.Give(shared, &right)
	outbox.Give(misplaced, &right)
	outbox.Write([]byte(">"))
	right.Release()
	wrong.Release()

	conn := new(recordingConn)
	outbox.MoveTo(conn)
	if got := bytes.Join(conn.pieces, nil); string(got) != "<"+string(want)+string(want)+">" {
		t.Errorf("the connection got %.40q", got)
	}
	if &conn.pieces[1][0] != &shared[0] {
		t.Error("the bytes that lay in their buffer were copied")
	}
}

func TestAValueThatArrivesInPiecesIsCopiedOnce(t *testing.T) {
	want := pattern(100_000)
	var inbox Inbox
	inbox.Add(want[:30_000])
	inbox.Expect(70_000)
	inbox.Keep()
	first := &inbox.Bytes()[0]
	inbox.Add(want[30_000:])
	var owner Buffer
	value := inbox.Append(&owner, nil, inbox.Take(len(want)))
	inbox.Keep()
	if &value[0] != first || !bytes.Equal(value, want) {
		t.Error("the value has moved or changed")
	}
}

func TestASmallValueDoesNotKeepALargeBlock(t *testing.T) {
	var inbox Inbox
	room := inbox.ReadSpace()
	inbox.Add(room[:copy(room, pattern(10_010))])
	var owner Buffer
	inbox.Append(&owner, nil, inbox.Take(10_000))
	inbox.Keep()
	if held := owner.Size() + inbox.Size(); held > 12_500 {
		t.Errorf("10,010 bytes keep %d", held)
	}
}
