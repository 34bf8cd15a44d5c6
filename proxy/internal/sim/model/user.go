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

func (u *User) refusal(cmd *command, args [][]byte) string {
	allowed := u.rules[0][0] == '+'
	for _, rule := range u.rules[1:] {
		if parent, _, _ := strings.Cut(cmd.name, "|"); rule[1:] == cmd.name || rule[1:] == parent {
			allowed = rule[0] == '+'
		}
	}
	if !allowed {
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

// apply changes the user by one rule. It changes no slice in place.
func (u *User) apply(rule string) (known bool) {
	other := func(all []string, one string) []string { return without(slices.Clone(all), one) }
	switch {
	case rule == "on" || rule == "off":
		u.on = rule == "on"
	case rule == "nopass" || rule == "resetpass":
		u.noPass, u.passwords = rule == "nopass", nil
	case rule == "resetkeys":
		u.patterns = nil
	case rule == "+@all" || rule == "-@all":
		u.rules = []string{rule}
	case rule == "&*":
	case len(rule) < 2:
		return false
	case rule[0] == '>':
		u.noPass, u.passwords = false, append(other(u.passwords, rule[1:]), rule[1:])
	case rule[0] == '<':
		u.passwords = other(u.passwords, rule[1:])
	case rule[0] == '~':
		if !slices.Contains(u.patterns, rule[1:]) {
			u.patterns = append(slices.Clone(u.patterns), rule[1:])
		}
	case (rule[0] == '+' || rule[0] == '-') && commands[rule[1:]] != nil:
		u.rules = append(other(other(u.rules, "+"+rule[1:]), "-"+rule[1:]), rule)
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
		if !u.apply(string(rule)) {
			c.fail("ERR Error in ACL SETUSER modifier '" + string(rule) + "': Syntax error")
			return
		}
	}
	if s.users[u.Name] = &u; s.Observer != nil {
		s.Observer.UserChanged(&u)
	}
	c.ok()
}

func (c *client) getUser(args [][]byte) {
	u := c.server.users[string(args[2])]
	if u == nil {
		c.null()
		return
	}
	flags, keys := []string{"off"}, ""
	if u.on {
		flags[0] = "on"
	}
	if u.noPass {
		flags = append(flags, "nopass")
	}
	if len(u.patterns) > 0 {
		keys = "~" + strings.Join(u.patterns, " ~")
	}
	c.header(resp.Map, 6)
	c.texts("flags")
	c.header(resp.Set, len(flags))
	c.texts(flags...)
	c.texts("passwords")
	c.header(resp.Array, len(u.passwords))
	for _, password := range u.passwords {
		c.texts(fmt.Sprintf("%x", sha256.Sum256([]byte(password))))
	}
	c.texts("commands", strings.Join(u.rules, " "), "keys", keys, "channels", "&*", "selectors")
	c.header(resp.Array, 0)
}
