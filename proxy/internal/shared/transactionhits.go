package shared

import (
	"slices"

	"github.com/nearside/nearside/internal/coherence"
	"github.com/nearside/nearside/internal/config"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/proxy/internal/request"
	"github.com/nearside/nearside/upstream"
)

// This file answers the reads of a transaction from the cache. No invalidation is applied meanwhile, so
// they are one snapshot.

// wouldAllHit reports whether a transaction has only reads, each of which the cache could
// answer at once in the mode that is set.
func (h *Hits) wouldAllHit(req *request.Request, conn *upstream.SharedConn) bool {
	if !req.Tx.Cacheable() || !h.backend.AnswersLocally(config.LocalTransactions) {
		return false
	}
	turn := coherence.AtOnce
	if h.backend.InShadow() {
		turn = coherence.InTurn // no barrier is sent there
	}
	return h.wouldHitBut(nil, req, conn, turn)
}

// wouldHitBut reports whether all of a transaction's reads would hit, but for those at some indexes.
func (h *Hits) wouldHitBut(indexes []int, req *request.Request, conn *upstream.SharedConn, turn coherence.Turn) bool {
	b := h.backend
	for i := range req.Tx.Commands {
		if _, isLeftOut := slices.BinarySearch(indexes, i); isLeftOut {
			continue
		}
		read := h.plan(conn, &req.Tx.Commands[i], req.Context)
		isWantedMode := read.Mode == config.ModeCache || (b.InShadow() && read.Mode == config.ModeShadow)
		if !isWantedMode || !conn.Cache.WouldHit(read, turn, b.Now) {
			return false
		}
	}
	return true
}

// observeTransaction is answerTransaction in shadow mode.
func (h *Hits) observeTransaction(req *request.Request, conn *upstream.SharedConn) {
	if !h.wouldAllHit(req, conn) {
		return
	}
	h.backend.Counts.ShadowHits += uint64(len(req.Tx.Commands))
	req.Shadow = request.WouldHit
	for i := range req.Tx.Commands {
		h.ahead.noteHit(h.trailAt(req), conn, h.plan(conn, &req.Tx.Commands[i], req.Context))
	}
}

// answerTransaction returns the replies to a transaction of reads if all of them hit, and otherwise nil.
func (h *Hits) answerTransaction(req *request.Request, conn *upstream.SharedConn) resp.Reply {
	if !req.Tx.Cacheable() {
		return nil
	}
	conn.WakeSampler(h.backend.Now)
	if !h.wouldAllHit(req, conn) {
		return nil
	}
	answer := transactionAnswer{turn: coherence.AtOnce, resp3: h.login.RESP3}
	return h.appendExec(req.Tx.Acknowledgements(), req, conn, answer)
}

// completeTransaction returns EXEC's reply in RESP3, given the values that Redis has just sent for the reads
// at some indexes. It returns nil unless all the others hit.
func (h *Hits) completeTransaction(
	req *request.Request, conn *upstream.SharedConn, indexes []int, values []resp.Reply,
) resp.Reply {
	h.backend.ReadClock()
	// The transaction was sent after it arrived, so it is its reads' barrier.
	const turn = coherence.AfterBarrier
	if !h.wouldHitBut(indexes, req, conn, turn) {
		return nil
	}
	return h.appendExec(nil, req, conn, transactionAnswer{turn: turn, resp3: true, indexes: indexes, values: values})
}

// transactionAnswer says how a transaction's reads are answered.
type transactionAnswer struct {
	turn  coherence.Turn
	resp3 bool
	// The reads at these indexes, in rising order, have these values from Redis. The others are to hit.
	indexes []int
	values  []resp.Reply
}

// appendExec appends EXEC's reply, or returns nil if a read does not hit after all.
func (h *Hits) appendExec(
	dst []byte, req *request.Request, conn *upstream.SharedConn, answer transactionAnswer,
) resp.Reply {
	now := h.backend.Now
	conn.NoteRead(now)
	countBefore := h.count
	dst = resp.AppendHeader(dst, resp.Array, len(req.Tx.Commands))
	for i := range req.Tx.Commands {
		if index, isFromRedis := slices.BinarySearch(answer.indexes, i); isFromRedis {
			dst = append(dst, answer.values[index]...)
			continue
		}
		read := h.plan(conn, &req.Tx.Commands[i], req.Context)
		out, life, ok := conn.Cache.Hit(dst, read, answer.turn, now)
		if !ok || len(out) > maxPending {
			h.count = countBefore
			return nil
		}
		h.ahead.noteHit(h.trailAt(req), conn, read)
		dst = h.serve(out, hit{conn: conn, read: read, expiry: life.Expiry, start: len(dst)}, answer.resp3, now)
	}
	return dst
}
