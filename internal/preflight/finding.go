package preflight

import (
	"fmt"
	"slices"
)

// Grade says how much a finding matters. A greater one is worse.
type Grade uint8

// The grades.
const (
	OK   Grade = iota
	Warn       // the proxy caches, but does less than it could
	Fail       // the proxy would not cache, or not work
)

var gradeLabels = [...]string{OK: "ok", Warn: "warn", Fail: "FAIL"}

// Finding is the outcome of one check.
type Finding struct {
	Grade   Grade
	Subject string // what was checked
	Detail  string // what was found
	Remedy  string // what to do about it; empty if the grade is OK
}

func (f Finding) String() string {
	line := fmt.Sprintf("%-5s %s: %s", gradeLabels[f.Grade], f.Subject, f.Detail)
	if f.Remedy != "" {
		line += "\n      to mend: " + f.Remedy
	}
	return line
}

// findings is a list in the order in which it is printed.
type findings []Finding

func (list *findings) ok(subject, detail string) { list.add(OK, subject, detail, "") }

func (list *findings) add(grade Grade, subject, detail, remedy string) {
	*list = append(*list, Finding{Grade: grade, Subject: subject, Detail: detail, Remedy: remedy})
}

func (list *findings) mentions(subject string) bool {
	return slices.ContainsFunc(*list, func(f Finding) bool { return f.Subject == subject })
}

// faults returns the findings that are not OK.
func (list *findings) faults() findings {
	return slices.DeleteFunc(slices.Clone(*list), func(f Finding) bool { return f.Grade == OK })
}
