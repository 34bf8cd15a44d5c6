package discovery

import "testing"

func TestAMembersAddressIsReadInEachOfItsForms(t *testing.T) {
	for field, want := range map[string]string{
		"10.0.0.1:7000@17000":                  "10.0.0.1:7000",
		":7000@17000":                          "asked:7000",
		"::1:7000@17000":                       "[::1]:7000",
		"10.0.0.1:7000@17000,name":             "10.0.0.1:7000",
		"10.0.0.1:7000@17000,,shard-id=a,tls=": "10.0.0.1:7000",
	} {
		members := parseNodes("id "+field+" myself,master - 0 0 1 connected 0-5 9 [9->-other]\n", "asked:1")
		if len(members) != 1 || members[0].address != want || len(members[0].slots) != 2 || members[0].migrations == "" {
			t.Errorf("%s gives %+v, want %s", field, members, want)
		}
	}
}

func TestAPrimaryThatMissedItsFailoverLosesItsSlots(t *testing.T) {
	stale := parseNodes("old h:1@2 myself,master - 0 0 1 connected 0-9\nnew h:3@4 slave old 0 0 1 connected\n", "h:1")
	fresh := parseNodes("old h:1@2 master,fail - 0 0 1 disconnected\nnew h:3@4 myself,master - 0 0 2 connected 0-9\n", "h:3")
	for _, views := range [][][]member{{stale, fresh}, {fresh, stale}} {
		if owners := slotOwners(mergeMembers(views)); owners[9].id != "new" || owners[10] != nil {
			t.Errorf("the owners are %+v and %+v", owners[9], owners[10])
		}
	}
}

func TestANodeIsDialledWhereItsPeersReachIt(t *testing.T) {
	own := parseNodes("a old:1@2 myself,master - 0 0 1 connected 0-9\n", "new:1")
	peer := parseNodes("a new:1@2 master - 0 0 1 connected 0-8\nb h:3@4 myself,slave a 0 0 1 connected\n", "h:3")
	for _, views := range [][][]member{{own, peer}, {peer, own}} {
		if owner := slotOwners(mergeMembers(views))[9]; owner == nil || owner.address != "new:1" {
			t.Errorf("the owner is %+v", owner)
		}
	}
}

func TestARemovedNodeDoesNotSpeakForTheCluster(t *testing.T) {
	ours := parseNodes("a h:1@2 myself,master,nofailover - 0 0 1 connected 0-9\nb h:3@4 master - 0 0 0 connected\n", "h:1")
	other := parseNodes("z h:5@6 master - 0 0 9 connected 0-9\nb h:3@4 myself,master - 0 0 0 connected\n", "h:3")
	if isSameCluster(other, ours) || !isSameCluster(ours, ours) || !hasQuorum(ours) {
		t.Error("the views are misjudged")
	}
}

func TestNodesOnOnePortKeepTheirAddressesWithoutAnEndpoint(t *testing.T) {
	members := parseNodes("a 10.0.0.1:1@2 myself,master - 0 0 1 connected 0-9\nb 10.0.0.2:1@2 master - 0 0 2 connected 10\n", "entry:1")
	chooseEndpoints(members, []byte("*1\r\n*3\r\n:0\r\n:9\r\n*3\r\n$-1\r\n:1\r\n$1\r\na\r\n"), "entry:1")
	if members[0].address != "10.0.0.1:1" || members[1].address != "10.0.0.2:1" {
		t.Errorf("the members are %+v", members)
	}
}
