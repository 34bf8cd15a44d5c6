package monitor

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/nearside/nearside/upstream/redisconn"
)

const (
	// FullPause is how long no dial follows one that has failed for want of room.
	FullPause = 250 * time.Millisecond
	// fullWarningAfter is how long there must have been room before the lack of it is logged again.
	fullWarningAfter = time.Minute
)

// Capacity remembers that a dial has failed for want of room, at either end. The zero Capacity has room.
type Capacity struct {
	cause     error
	fullUntil time.Duration // no dial should be made before this; 0 if there has always been room
}

// IsLackOfRoom reports whether a dial has failed on Redis's maxclients, or on the proxy's file descriptors.
func IsLackOfRoom(err error) bool {
	return redisconn.IsFull(redisconn.Refused(err)) || errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// NoteFull takes in an error that IsLackOfRoom.
func (c *Capacity) NoteFull(env *Env, err error) {
	now := env.Host.Now()
	if redisconn.Refused(err) != nil {
		// Only the text is kept, so that no client is given the refusal as Redis's reply to its own request.
		c.cause = fmt.Errorf("the Redis at %s has reached maxclients: %s", env.Address, err.Error())
	} else {
		c.cause = fmt.Errorf("the proxy is out of file descriptors, so raise its limit: %w", err)
	}
	if c.fullUntil == 0 || now > c.fullUntil+fullWarningAfter {
		env.Log.Warn(sharingWarning, zap.Error(c.cause))
	}
	c.fullUntil = now + FullPause
}

// Full reports whether no dial should be made.
func (c *Capacity) Full(now time.Duration) bool { return now < c.fullUntil }

// RecentlyFull reports whether the want of room may still last, since no trial dial need have been made since.
func (c *Capacity) RecentlyFull(now time.Duration) bool {
	return c.fullUntil != 0 && now < c.fullUntil+trialInterval
}

// Cause returns why there was last no room.
func (c *Capacity) Cause() error { return c.cause }
