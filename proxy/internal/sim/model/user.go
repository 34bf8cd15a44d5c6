package model

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/nearside/nearside/internal/glob"
	"github.com/nearside/nearside/internal/resp"
)

// User is a user's rules at one moment. ACL SETUSER makes a new one. Of the categories
// only @all is known, and every user may use every channel.
type User struct {
	Name string

	on, noPass bool
	passwords  []string
	patterns   []string
	rules      []string // +@all or -@all, and then the exceptions
}

// Accepts reports whether the user can log in with a password.
func (u *User) Accepts(password string) bool {
	return u.on && (u.noPass || slices.Contains(u.passwords, password))
}

// Refusal returns the error that the user gets for a request, or "" if it may run it.
func (u *User) Refusal(args [][]byte) string {
	cmd, refusal := lookUp(args)
	if refusal != "" {
		return refusal
	}
	return u.refusal(cmd, args)
}

// refusal is Refusal for a command that has been looked up.
func (u *User) refusal(cmd *command, args [][]byte) string {
	if !u.mayRun(cmd) {
		return "NOPERM this user has no permissions to run the '" + cmd.name + "' command"
	}
	if slices.Contains(u.patterns, "*") {
		return ""
	}
	for key := range cmd.keys(args) {
		if !slices.ContainsFunc(u.patterns, func(pattern string) bool { return glob.Match(pattern, key) }) {
			return "NOPERM this user has no permissions to access one of the keys used as arguments"
		}
	}
	return ""
}

// mayRun follows the last rule that names the command or its container, or else the one for @all.
func (u *User) mayRun(cmd *command) bool {
	for _, rule := range slices.Backward(u.rules[1:]) {
		parent, _, _ := strings.Cut(cmd.name, "|")
		if rule[1:] == cmd.name || rule[1:] == parent {
			return rule[0] == '+'
		}
	}
	return u.rules[0] == "+@all"
}

// apply changes the user by one rule of ACL SETUSER. It changes no slice in place, since the user's earlier
// versions share them.
func (u *User) apply(rule string) (known bool) {
	switch rule {
	case "on", "off":
		u.on = rule == "on"
	case "nopass", "resetpass":
		u.noPass = rule == "nopass"
		u.passwords = nil
	case "resetkeys":
		u.patterns = nil
	case "+@all", "-@all":
		u.rules = []string{rule}
	case "&*":
		// Every user has every channel.
	default:
		return len(rule) >= 2 && u.applySigned(rule[0], rule[1:])
	}
	return true
}

// applySigned is apply for a rule that is a sign and then a password, a key pattern or a command.
func (u *User) applySigned(sign byte, text string) (known bool) {
	switch sign {
	case '>':
		u.noPass = false
		u.passwords = append(without(slices.Clone(u.passwords), text), text)
	case '<':
		u.passwords = without(slices.Clone(u.passwords), text)
	case '~':
		if !slices.Contains(u.patterns, text) {
			u.patterns = append(slices.Clone(u.patterns), text)
		}
	case '+', '-':
		if commands[text] == nil {
			return false
		}
		others := slices.DeleteFunc(slices.Clone(u.rules), func(rule string) bool { return rule[1:] == text })
		u.rules = slices.Concat(others, []string{string(sign) + text})
	default:
		return false
	}
	return true
}

func (c *client) setUser(args [][]byte) {
	s := c.server
	u := User{Name: string(args[2]), rules: []string{"-@all"}}
	if old := s.users[u.Name]; old != nil {
		u = *old
	}
	for _, rule := range args[3:] {
		known := u.apply(string(rule))
		if !known {
			c.replyError("ERR Error in ACL SETUSER modifier '" + string(rule) + "': Syntax error")
			return
		}
	}
	s.users[u.Name] = &u
	if s.Observer != nil {
		s.Observer.UserChanged(&u)
	}
	c.replyOK()
}

func (c *client) getUser(args [][]byte) {
	u := c.server.users[string(args[2])]
	if u == nil {
		c.replyNull()
		return
	}
	flags := []string{"off"}
	var keys string
	if u.on {
		flags[0] = "on"
	}
	if u.noPass {
		flags = append(flags, "nopass")
	}
	if len(u.patterns) > 0 {
		keys = "~" + strings.Join(u.patterns, " ~")
	}
	c.replyHeader(resp.Map, 6)
	c.replyStrings("flags")
	c.replyHeader(resp.Set, len(flags))
	c.replyStrings(flags...)
	c.replyStrings("passwords")
	c.replyHeader(resp.Array, len(u.passwords))
	for _, password := range u.passwords {
		c.replyStrings(fmt.Sprintf("%x", sha256.Sum256([]byte(password))))
	}
	c.replyStrings("commands", strings.Join(u.rules, " "), "keys", keys, "channels", "&*", "selectors")
	c.replyHeader(resp.Array, 0)
}
