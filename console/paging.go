package console

import "strconv"

// pager says which part of a list is shown.
type pager struct {
	First, Last, Total int64
	Previous, Next     string
}

// pageOf gives the part of all that the parameter "page" asks for. A page out of range gives the nearest.
func pageOf[T any](r *request, all []T, perPage int) ([]T, pager) {
	asked, _ := strconv.Atoi(r.param("page"))
	pages := max((len(all)+perPage-1)/perPage, 1)
	n := min(max(asked, 1), pages)
	from, to := (n-1)*perPage, min(n*perPage, len(all))
	p := pager{First: int64(from + 1), Last: int64(to), Total: int64(len(all))}
	if n > 1 {
		p.Previous = r.With("page", n-1)
	}
	if n < pages {
		p.Next = r.With("page", n+1)
	}
	return all[from:to], p
}
