//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/nearside/nearside/internal/redistest"
)

// appUser is a line of redis.conf.
const appUser = "user app on >" + appPassword + " ~* &* +@all"

// compareConnects plays an application that connects for each request, as PHP does.
func compareConnects(s *scope) {
	backend := redistest.Start(s, appUser)
	redistest.Dial(s, backend.Addr).Run("SELECT 1", "SET "+key(0)+" "+value)
	proxies := s.proxies(backend.Addr, lasting)
	all := slices.Concat(proxies, s.replicas(backend, appUser))
	var runs []func() result
	for _, c := range all {
		s.check(connectOnce(c.addr))
		runs = append(runs, func() result { return s.connectMany(c, max(*requests/10, connectingClients)) })
	}
	r := alternate(runs...)
	replicas := r[len(proxies):]
	fastest := max(replicas[0].perSecond, replicas[1].perSecond)
	peerRow("connect, AUTH, SELECT, GET and close, a second ÷ the replica's",
		func(i int) string { return ratio(r[i].perSecond / fastest) },
		"", listed(all, "%.0f", func(i int) float64 { return r[i].perSecond }))
	peerRow("its CPU ÷ the replica's",
		func(i int) string { return ratio(r[i].over(cheaper(replicas))) },
		"", listedCPU(all, r))
}

const connectingClients = 16 // at once

// connectMany measures about n short-lived connections.
func (s *scope) connectMany(c contender, n int) result {
	each := n / connectingClients
	failures := make([]error, connectingClients)
	before := cpu(c.Process)
	start := time.Now()
	var running sync.WaitGroup
	for i := range connectingClients {
		running.Go(func() {
			for j := 0; j < each && failures[i] == nil; j++ {
				failures[i] = connectOnce(c.addr)
			}
		})
	}
	running.Wait()
	s.check(errors.Join(failures...))
	done := float64(each * connectingClients)
	return result{cpu: (cpu(c.Process) - before) / done, perSecond: done / time.Since(start).Seconds()}
}

var connectSteps = []struct {
	request []byte
	reply   string
}{
	{redistest.Requests("AUTH app " + appPassword), "+OK\r\n"},
	{redistest.Requests("SELECT 1"), "+OK\r\n"},
	{redistest.Requests("GET " + key(0)), fmt.Sprintf("$%d\r\n%s\r\n", len(value), value)},
}

// connectOnce connects, logs in, reads a key and closes.
func connectOnce(addr string) error {
	conn, err := (&net.Dialer{KeepAlive: -1}).Dial("tcp", addr)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if err := conn.SetDeadline(time.Now().Add(redistest.Patience)); err != nil {
		return err
	}
	for _, step := range connectSteps {
		if _, err := conn.Write(step.request); err != nil {
			return err
		}
		got := make([]byte, len(step.reply))
		if _, err := io.ReadFull(conn, got); err != nil || string(got) != step.reply {
			return errors.Join(fmt.Errorf("%s answered %q with %q", addr, step.request, got), err)
		}
	}
	return nil
}
