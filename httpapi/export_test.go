package httpapi

// Operations gives each route as "METHOD PATH", with its query parameters.
func (a *API) Operations() map[string][]string {
	operations := map[string][]string{}
	for _, route := range a.routes {
		operations[route.method+" "+route.path] = route.query
	}
	return operations
}
