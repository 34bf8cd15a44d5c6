package upstream

import "testing"

func TestAMembersAddressIsReadInEachOfItsForms(t *testing.T) {
	for field, want := range map[string]string{
		"10.0.0.1:7000@17000":                  "10.0.0.1:7000",
		":7000@17000":                          "asked:7000",
		"::1:7000@17000":                       "[::1]:7000",
		"10.0.0.1:7000@17000,name":             "name:7000",
		"10.0.0.1:7000@17000,,shard-id=a,tls=": "10.0.0.1:7000",
	} {
		members := parseMembers("id "+field+" myself,master - 0 0 1 connected 0-5 9 [9->-other]\n", "asked:1")
		if len(members) != 1 || members[0].address != want || len(members[0].slots) != 2 || members[0].moving == "" {
			t.Errorf("%s gives %+v, want %s", field, members, want)
		}
	}
}

func TestAPrimaryThatMissedItsFailoverLosesItsSlots(t *testing.T) {
	stale := parseMembers("old h:1@2 myself,master - 0 0 1 connected 0-9\nnew h:3@4 slave old 0 0 1 connected\n", "h:1")
	fresh := parseMembers("old h:1@2 master,fail - 0 0 1 disconnected\nnew h:3@4 myself,master - 0 0 2 connected 0-9\n", "h:3")
	for _, views := range [][][]member{{stale, fresh}, {fresh, stale}} {
		if owners := claims(newest(views)); owners[9].id != "new" || owners[10] != nil {
			t.Errorf("the owners are %+v and %+v", owners[9], owners[10])
		}
	}
}
