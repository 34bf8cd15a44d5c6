package monitor

import (
	"errors"
	"fmt"

	"github.com/nearside/nearside/internal/command"
	"github.com/nearside/nearside/internal/resp"
	"github.com/nearside/nearside/internal/status"
	"github.com/nearside/nearside/upstream/capability"
)

// Redis does not announce that a module has come or gone. So each poll has it describe the commands
// that cache.module-reads names.

var errUndescribed = errors.New("the server refuses COMMAND INFO: put credentials with +command under upstream")

// moduleVerdict is what the latest poll has shown of one of those commands. It has one of its fields.
type moduleVerdict struct {
	spec   *command.Spec
	whyNot error
}

// ModuleRead returns the row of a command, named as in the settings, or nil if it cannot be cached.
func (p *Poller) ModuleRead(name string) *command.Spec { return p.modules[name].spec }

// ModuleNotes says which of the module reads are only forwarded, and why.
func (p *Poller) ModuleNotes() (notes []string) {
	for _, name := range p.env.Config().Cache.ModuleReads {
		if whyNot := p.modules[name].whyNot; whyNot != nil {
			notes = append(notes, fmt.Sprintf("%s is in cache.module-reads, but is not cached, since %v", name, whyNot))
		}
	}
	return notes
}

// reviewModules takes in the reply to COMMAND INFO.
func (p *Poller) reviewModules(names []string, reply resp.Reply) {
	if reply.Len() != len(names) {
		p.refuseModules(names)
		return
	}
	verdicts := map[string]moduleVerdict{}
	for place, name := range names {
		arity, whyNot := capability.ModuleRead(reply.At(place))
		if whyNot != nil {
			verdicts[name] = moduleVerdict{whyNot: whyNot}
			continue
		}
		verdicts[name] = moduleVerdict{spec: command.NewModuleRead(name, place, arity)}
	}
	p.takeVerdicts(verdicts)
}

func (p *Poller) refuseModules(names []string) {
	verdicts := map[string]moduleVerdict{}
	for _, name := range names {
		verdicts[name] = moduleVerdict{whyNot: errUndescribed}
	}
	p.takeVerdicts(verdicts)
}

func (p *Poller) takeVerdicts(verdicts map[string]moduleVerdict) {
	for name, verdict := range verdicts {
		if verdict.spec == nil && p.modules[name].spec != nil {
			p.server.Clear(status.CauseUpstream) // the module that brings it back may answer otherwise
		}
	}
	p.modules = verdicts
	for _, note := range p.ModuleNotes() {
		p.server.WarnOnce(note)
	}
}
