package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"time"
)

// maxOrderBytes also keeps the customer, which is the messages' Key, far below the limit on headers.
const maxOrderBytes = 4 << 10

// serve ends before the drain does, so no order comes in once the database is closed.
func (s *shop) serve(ctx context.Context, listener net.Listener) error {
	routes := http.NewServeMux()
	routes.HandleFunc("POST /orders", s.postOrder)
	routes.HandleFunc("GET /orders/{id}", s.getOrder)
	server := &http.Server{Handler: http.NewCrossOriginProtection().Handler(routes), ReadTimeout: 10 * time.Second}

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.WithoutCancel(ctx))
	}
}

func (s *shop) postOrder(w http.ResponseWriter, r *http.Request) {
	var o order
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxOrderBytes)).Decode(&o); err != nil {
		http.Error(w, "bad order: "+err.Error(), http.StatusBadRequest)
		return
	}
	if o.Customer == "" || o.Item == "" || o.Address == "" || o.Cents <= 0 {
		http.Error(w, "an order needs customer, item, address, and cents above 0", http.StatusBadRequest)
		return
	}
	var err error
	o.ID, err = s.place(r.Context(), o)
	o.Status = "placed"
	s.answer(w, http.StatusAccepted, o, err)
}

func (s *shop) getOrder(w http.ResponseWriter, r *http.Request) {
	o, err := s.db.order(r.Context(), r.PathValue("id"))
	s.answer(w, http.StatusOK, o, err)
}

func (s *shop) answer(w http.ResponseWriter, status int, o order, err error) {
	switch {
	case errors.Is(err, sql.ErrNoRows):
		http.Error(w, "no such order", http.StatusNotFound)
	case err != nil:
		s.app.Logger().Error("the database failed", "error", err)
		http.Error(w, "try again later", http.StatusServiceUnavailable)
	default:
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(o) // it fails only if the caller has left
	}
}
