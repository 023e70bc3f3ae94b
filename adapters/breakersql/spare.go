package breakersql

// A spare keeps the memory of one value that is no longer used, so that the next need not be allocated.
type spare[T any] struct{ unused *T }

func (s *spare[T]) keep(unused *T) { s.unused = unused }

// reuseFor returns a copy of *value, in the spare memory if there is any.
func (s *spare[T]) reuseFor(value *T) *T {
	place := s.unused
	if s.unused = nil; place == nil {
		place = new(T)
	}
	*place = *value
	return place
}
