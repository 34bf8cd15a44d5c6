package capability

import (
	"slices"
	"strings"

	"github.com/nearside/nearside/internal/resp"
)

// ACL is a reply to ACL GETUSER.
type ACL resp.Reply

// KeyScope returns what the rules plainly say, which may be nothing.
func (acl ACL) KeyScope() KeyScope {
	everywhere := acl.hasAllKeys() && acl.hasAllDatabases()
	switch {
	case everywhere && string(acl.field("commands").Text()) == "+@all":
		return AllKeys
	case everywhere:
		return UnknownScope // it depends on the commands' categories
	case acl.hasSelectors():
		return UnknownScope
	}
	return SomeKeys
}

// AllowsGetAndMGet reports whether the user may run both on every key that it may read.
func (acl ACL) AllowsGetAndMGet() bool {
	return acl.allowsFastRead("get", "@string") && acl.allowsFastRead("mget", "@string")
}

// AllowsTTL reports whether the user may run TTL on every key that it may read.
func (acl ACL) AllowsTTL() bool { return acl.allowsFastRead("ttl", "@keyspace") }

// allowsFastRead applies the command rules, in order, to a fast read that is in one more category.
func (acl ACL) allowsFastRead(command, category string) bool {
	if acl.hasSelectors() {
		return false // the user may have the command for some keys only
	}
	names := []string{command, category, "@all", "@read", "@fast"}
	allowed := false
	for rule := range strings.FieldsSeq(string(acl.field("commands").Text())) {
		if slices.Contains(names, rule[1:]) {
			allowed = rule[0] == '+'
		}
	}
	return allowed
}

func (acl ACL) hasAllKeys() bool {
	keys := acl.field("keys")
	if string(keys.At(0).Text()) == "*" { // Redis 6.2 gives a list
		return true
	}
	return slices.Contains(strings.Fields(string(keys.Text())), "~*")
}

func (acl ACL) hasAllDatabases() bool {
	databases := acl.field("databases")
	return databases.IsNull() || string(databases.Text()) == "alldbs"
}

func (acl ACL) hasSelectors() bool { return acl.field("selectors").Len() > 0 }

func (acl ACL) field(name string) resp.Reply { return resp.Reply(acl).Field(name) }
