package breakerotel

import (
	"errors"
	"sync"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/embedded"
)

// A registration is the callbacks of one call to Register.
type registration struct {
	embedded.Registration
	// number chooses its scopes. No other registration has it meanwhile, since two that shared a scope would share
	// its cardinality limit. It is used again later, since a provider never forgets a scope.
	number    int
	callbacks []metric.Registration
	release   sync.Once
}

var numbersInUse sync.Map

func newRegistration() *registration {
	for number := 0; ; number++ {
		if _, taken := numbersInUse.LoadOrStore(number, nil); !taken {
			return &registration{number: number}
		}
	}
}

func (r *registration) Unregister() error {
	var errs []error
	for _, callback := range r.callbacks {
		errs = append(errs, callback.Unregister())
	}
	r.release.Do(func() { numbersInUse.Delete(r.number) })
	return errors.Join(errs...)
}
