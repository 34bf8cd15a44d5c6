package sim

// shrink takes out of a scenario that fails whatever its failure does not need. Any change makes a different
// run, so each is tried with a few seeds.
func shrink(sc Scenario, start Start) Scenario {
	const tries = 6
	broken := sc.Run(start).Violation.Promise
	for _, simplify := range simplifications(sc) {
		simpler := sc
		simplify(&simpler)
		simpler.dropConflicts()
		for range tries {
			violation := simpler.Run(start).Violation
			if violation != nil && violation.Promise == broken {
				sc = simpler
				break
			}
			simpler.Seed++
		}
	}
	return sc
}

// simplifications returns the changes that shrink tries, in their order.
func simplifications(sc Scenario) []func(*Scenario) {
	all := []func(*Scenario){
		func(s *Scenario) {
			s.Clients = max(s.Clients/s.Proxies, 1)
			s.Proxies = 1
		},
		func(s *Scenario) {
			s.RedisLink.SplitChance = 0
			s.ClientLink.SplitChance = 0
		},
		func(s *Scenario) {
			s.RedisLink.Window = 0
			s.ClientLink.Window = 0
		},
		func(s *Scenario) { s.Users = 1 },
		func(s *Scenario) { s.Databases = 1 },
		func(s *Scenario) { s.Impatient = false },
		func(s *Scenario) { s.Pools = min(s.Pools, 2) },
		func(s *Scenario) { s.Pools = 0 },
		func(s *Scenario) { s.Sentinel = false },
		func(s *Scenario) { s.Keys = 2 },
		func(s *Scenario) { s.DirectClients = min(s.DirectClients, 1) },
		func(s *Scenario) { s.DirectClients = 0 },
		func(s *Scenario) { s.Clients = min(s.Clients, 2) },
		func(s *Scenario) { s.Clients = 1 },
	}
	for _, name := range sc.Faults {
		all = append(all, func(s *Scenario) { s.Faults = without(s.Faults, name) })
	}
	for _, setting := range sc.Cache {
		all = append(all, func(s *Scenario) { s.Cache = without(s.Cache, setting) })
	}
	for bit := range featureCount {
		if sc.has(1 << bit) {
			all = append(all, func(s *Scenario) { s.Features &^= 1 << bit })
		}
	}
	return all
}
