package main

import "time"

const (
	// newRedis is a version whose hash fields can expire.
	newRedis = "8.8.0"
	// oldRedis is a version on which an HINCRBYFLOAT that fails creates its key.
	oldRedis = "6.2.6"

	// late is how long a slow reply may take, in nanoseconds.
	late = int64(300 * time.Millisecond)
	// farAhead is more sequence numbers than any run uses.
	farAhead = 1 << 40
)

// mutants has one entry for each safeguard, grouped by what they protect. The name says what the
// safeguard ensures, and the changes take it out.
var mutants = []mutant{
	remove("wire order: invalidations are applied", never("invalidations")),
	remove("wire order: a flush empties the cache partition", never("flush")),
	remove("wire order: a shared connection that is out of step is closed", always("token", 1)),
	remove("wire order: an error does not stand for the token", alsoIf("token", "reply.IsError()", 1)),
	remove("wire order: after BUSY the token is an unknown command", never("unknown-token", 0)),
	remove("wire order: that unknown command is sent at once", never("token-at-once")),
	remove("wire order: an invalidation in an unfinished batch counts", skip("preview")),
	remove("wire order: that invalidation is applied again in its turn", skip("after-preview")),

	remove("fills: an entry ends with its TTL", skip("ttl")),
	remove("fills: the deadline counts from when the fill was sent", raise("ttl-from-sending", 0, late)),
	remove("fills: one is dropped if its key changes meanwhile", skip("fill-invalidated")),
	remove("fills: one is dropped by a flush", never("fill-flushed")),
	remove("fills: one is dropped if Redis refused to track it", never("fill-untracked")),
	remove("fills: errors are not cached", never("fill-error")),
	remove("fills: MGET's null is GET's only for an absent key", always("mget-null")),
	remove("fills: a read that joins one waits for a PING", zero("fresh-barrier")),
	remove("fills: an entry ends with a named hash field's TTL", skip("field-ttl")),
	remove("fills: a whole hash ends with its earliest field", always("hash-ttl")),
	remove("fills: hashes are forwarded where HPTTL is missing", never("field-ttls", 1)).
		caughtBy("TestHashesAreNotCachedWhereFieldsExpireUnseen", newRedis),

	remove("writes: the reply waits for its invalidation",
		precede("batch-end", "case b.orders > 0 && b.writes > 0 && !b.hasTimestamp && w.queue.sealed.Len() == 0:\nb.ending = noToken"),
		precede("batch-frames", "if b.ending == noToken && b.replies > 0 {\nreturn b.replies\n}")),
	remove("writes: SWAPDB drops what it touches", skip("own-swap")),
	remove("writes: nothing that it touches hits while it is in flight", never("silent-in-flight")),
	remove("writes: a BITFIELD that fails drops its key", never("silent-key")).
		caughtBy("TestWritesThatSendNoInvalidationAreSeen", newRedis),
	remove("writes: an HINCRBYFLOAT that fails drops its key", never("silent-key")).
		caughtBy("TestWritesThatSendNoInvalidationAreSeen", oldRedis),
	remove("writes: one that is lost is not sent again",
		skip("lost-write"),
		precede("lost-write", "req.Resend()")),
	remove("writes: one lost on a dedicated connection is not sent again", never("lost-dedicated-write")),

	remove("swaps: an outside one is noticed", skip("outside-swap")),
	remove("swaps: hits end when the poll goes unanswered", never("poll-life")),
	remove("swaps: the reply waits for the other proxies", always("swap-hold")),
	remove("swaps: the client's later commands wait too", never("behind-swap")),

	remove("samples: a mismatch empties the cache", skip("mismatch")),
	remove("samples: a refusal empties the user's entries", never("own-read-refused")),
	remove("samples: hits wait for a recent sample", never("sample-life")),

	remove("barriers: a shared connection that is behind serves no hit", never("behind")),
	remove("barriers: a queued read waits until its connection has caught up", zero("barrier-due")),
	remove("barriers: a reply on one shared connection puts the others behind", never("shared-orders")),
	remove("barriers: a refill puts the other connections behind", never("refill-orders")),
	remove("barriers: a reply on a dedicated connection puts the shared ones behind", skip("dedicated-orders")),
	remove("barriers: a pub/sub message puts the shared connections behind", never("message-orders")),
	remove("barriers: a request catches up only with what came before it", raise("answered", 1, farAhead)),
	remove("barriers: a server timestamp must be later", always("later-timestamp")),
	remove("barriers: a reply waits for its hold", always("hold")),
	remove("barriers: a hit on what a held reply has filled waits too", never("withheld")),
	remove("barriers: a hold that gives up leaves its connection behind", skip("hold-gives-up")),
	remove("barriers: a strict hit waits for one", never("strict")),

	remove("lease: hits end with it", always("lease-ends")),
	remove("lease: it counts from when the request was sent", raise("answered", 0, late)),
	remove("lease: an error does not renew it", always("lease-error")),

	remove("pipelines: a read is decided at its place in wire order", alsoIf("in-turn", "req.IsRead()", 0)),
	remove("pipelines: reads behind one that is fetched are redone", skip("redo-reads")),
	remove("pipelines: no write overtakes a waiting read", never("reads-before-write")),
	remove("pipelines: a request does not change connections past another", never("change-connection")),

	remove("access: MGET and GET share only if both are allowed", always("derive-get")),
	remove("access: TTL is derived only if it is allowed", always("derive-ttl")),
	remove("access: an ACL change through the proxy applies at once", skip("own-acl")),
	remove("access: an outside ACL change is noticed", skip("outside-acl")),
	remove("access: hits end when a check that used to work is refused", never("grants-failed")),
	remove("access: hits end when that check goes unanswered", never("grants-life")),
	remove("access: a login is checked again when its shared connection closes", never("shared-lost", 1, 0)),
	remove("access: a login is checked again when its last connection closes", skip("last-conn")),
	remove("access: a login is cached for only a second", always("login-life", 0)),
	remove("access: a provisional login is closed if it is refused", skip("login-refused")),
	remove("access: a provisional login sends no write", never("provisional-write")),
	remove("access: a provisional login gets no dedicated connection", never("provisional-dedicated")),
	remove("access: a provisional login gets no reply to a miss", never("provisional-read")),
	remove("access: an ACL change through the proxy ends cached logins", skip("forget-logins")),
	remove("access: a cached INFO ends with an ACL change", skip("info-acl")),
	remove("access: a cached INFO runs out", never("info-life")),
	remove("access: an admin may read and write every key", never("admin-scope")).
		caughtBy("TestAnAdminIsWhoeverMayReadAndWriteEveryKey", newRedis),

	remove("pools: a connection proves that it is in step", never("proof")).
		caughtBy("TestAStrayReplyOnAPooledConnectionReachesNoOtherClient", newRedis),
	remove("pools: one that has tracked keys is not lent again", never("spent")).
		caughtBy("TestTheNextBorrowerGetsNoInvalidationOfTheLastOnesKeys", newRedis),

	remove("one server: a connection to another is not used", never("other-process")),
	remove("one server: the address is dialled every five seconds", skip("trial")),
	remove("one server: the address is dialled after READONLY", skip("trial-after-readonly")),

	remove("outages: an unreachable Redis closes connections, and gives no error", always("refusing")),
	remove("outages: silence is no outage", never("silence")),

	remove("unknown server: it is recognised by its replies", never("foreign")).
		caughtBy("TestAServerThatOnlyCallsItselfRedisIsOnlyForwardedTo", newRedis),
	remove("unknown server: it is recognised by a late invalidation", skip("late-push")).
		caughtBy("TestAServerWithoutSignsIsRecognisedByALateInvalidation", newRedis),
	remove("unknown server: a write drops what it names", never("names-writes", 0)).
		caughtBy("TestWritesAreSeenOnAServerWhosePushesComeLate", newRedis),
	remove("unknown server: hashes are forwarded", never("foreign-hash")).
		caughtBy("TestAnUnknownServerIsNotTrustedWithStrictReadsOrHashes", newRedis),
	remove("unknown server: strict reads are forwarded", always("strict-not-relaxed", 1, 0)).
		caughtBy("TestAnUnknownServerIsNotTrustedWithStrictReadsOrHashes", newRedis),

	remove("cluster: a deciding reply orders the other nodes", skip("other-nodes")),
	remove("cluster: a barrier shows a primary that has been replaced", never("demoted")).
		caughtBy("TestAJobDoesNotOutrunItsDataThroughAFailover", newRedis),
	remove("cluster: a barrier shows a slot that has been migrated atomically", never("new-epoch")).
		caughtBy("TestAJobDoesNotOutrunItsDataThroughAnAtomicMigration", newRedis),
	remove("cluster: a read after a refused bundle is sent again", skip("slot-redirected")),
	remove("cluster: absence is not cached", never("absent")),
	remove("cluster: CLUSTERDOWN ends the hits", skip("refusal-clears")).
		caughtBy("TestHitsEndWhenANodeAnswersCLUSTERDOWN", newRedis),
	remove("cluster: hits end unless slot ownership is confirmed", never("owns-slots")).
		caughtBy("TestAClusterServesWithoutTheGrantToListItsNodes", newRedis),
	remove("cluster: the first node's slots start out unconfirmed", skip("first-node")).
		caughtBy("TestAClusterServesWithoutTheGrantToListItsNodes", newRedis),
	remove("cluster: a new node's slots start out unconfirmed", always("new-node")).
		caughtBy("TestAClusterServesWithoutTheGrantToListItsNodes", newRedis),

	remove("timed: an entry lives for max-staleness", skip("timed-life")),
	remove("timed: a write drops its keys", skip("timed-write")),
	remove("timed: a write voids the fills that overlap it", skip("timed-overlap")),
	remove("timed: a script drops everything", skip("timed-script")),

	remove("ttl-slack: only while more than the slack remains", never("slack-remains")),
	remove("ttl-slack: a key expires less than the slack early", never("slack-early")),
	remove("ttl-slack: a key never expires late", always("slack-late")),
	remove("ttl-slack: nor late by a deadline that was looked up", always("slack-noted")),
	remove("ttl-slack: the hit test applies", never("slack-hit-test")),
	remove("ttl-slack: not for a timed key", always("slack-tracked")),
	remove("ttl-slack: a command is decided at its place in wire order", never("slack-in-turn")),
	remove("ttl-slack: Redis has lately accepted the command", never("slack-accepted")),
	remove("ttl-slack: an ACL change ends that acceptance", skip("slack-acl")),
	remove("ttl-slack: not for a key that the user may only read", always("slack-writable")).
		caughtBy("TestSlackLetsNoUserWriteAKeyThatItMayOnlyRead", newRedis),

	remove("stale-if-error: it ends", never("stale-life")),
	remove("stale-if-error: not for a strict key", never("stale-strict")),
	remove("stale-if-error: not for a key that the proxy has tried to write", never("stale-attempted")),
	remove("stale-if-error: not after a script or a flush was tried", skip("stale-attempted-all")),
	remove("stale-if-error: not from a shared connection that was behind", never("stale-behind")),
	remove("stale-if-error: not once the check of the grants is refused", never("stale-grants")),
	remove("stale-if-error: only for a login that Redis last accepted", never("stale-login", 1)),
}
