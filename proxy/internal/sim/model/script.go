package model

import "github.com/nearside/nearside/internal/resp"

// Script is the one script that the model can run. Its arguments are a command, whose
// keys need not be declared. On a Cluster they must be.
const Script = "return(redis.call(unpack(ARGV)))"

// declaredKeys returns how many keys an EVAL declaresKeys, or 0 if it gives no such number.
func declaredKeys(args [][]byte) int {
	n, _ := resp.ParseInt(args[2])
	if n < 0 || int(n) > len(args)-3 {
		return 0
	}
	return int(n)
}

// eval runs the command in Script's arguments, with the checks that Redis gives a script's calls.
func (c *client) eval(args [][]byte) {
	call := args[3+declaredKeys(args):]
	if string(args[1]) != Script || len(call) == 0 {
		c.replyError("ERR the model has no Lua")
		return
	}
	cmd, refusal := c.server.lookUp(call)
	if refusal == "" {
		refusal = c.refusal(cmd, call)
	}
	if refusal != "" {
		c.replyError(refusal)
		return
	}
	c.call(cmd, call)
}
