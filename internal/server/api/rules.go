package api

import (
	"cmp"
	"slices"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	oldreflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	"github.com/sledmesh/sledmesh/internal/service/feed"
	"github.com/sledmesh/sledmesh/internal/service/grant"
	pb "github.com/sledmesh/sledmesh/proto/sledmesh/v1"
)

const (
	anyone = pb.TokenRole_TOKEN_ROLE_UNSPECIFIED
	read   = pb.TokenRole_TOKEN_ROLE_READ
	write  = pb.TokenRole_TOKEN_ROLE_WRITE
	admin  = pb.TokenRole_TOKEN_ROLE_ADMIN
)

// confinement says how a call hides other sleds' events from a token that is limited to some sleds.
type confinement int

const (
	// refused: such a token cannot make the call.
	refused confinement = iota
	// noEvents: the call reveals nothing about any event.
	noEvents
	// byScope: the guard narrows the request's scope; see narrowScope.
	byScope
	// bySession: the guard checks the request's session before and after the call.
	bySession
	// byHandler: the service that answers the call applies grant.LimitOf(ctx). Feed.Append does
	// so, and so does every call that locks a session through session.Service.
	byHandler
	// byCalls: the route makes its own calls through a localConn with the caller's token,
	// and those calls are confined.
	byCalls
)

// rule says who may use an RPC or a route. One without a rule is served to nobody.
type rule struct {
	role    pb.TokenRole
	limited confinement
}

// rpcRules has a row for each RPC. None may have the role anyone, because gRPC would then read
// up to maxRequest bytes from a caller without a token.
var rpcRules = map[string]rule{
	pb.EventService_AppendEvents_FullMethodName:       {write, byHandler},
	pb.EventService_StreamAppendEvents_FullMethodName: {write, byHandler},
	pb.EventService_ListEvents_FullMethodName:         {read, byScope},
	pb.EventService_WatchEvents_FullMethodName:        {read, byScope},
	pb.EventService_ListStories_FullMethodName:        {read, byScope},

	pb.SessionService_AssemblePromptContext_FullMethodName:       {write, byHandler},
	pb.SessionService_StreamAssemblePromptContext_FullMethodName: {write, byHandler},
	pb.SessionService_Commit_FullMethodName:                      {write, byHandler},
	pb.SessionService_GetSession_FullMethodName:                  {read, bySession},
	pb.SessionService_UpdateSession_FullMethodName:               {write, byHandler},
	pb.SessionService_ListSessions_FullMethodName:                {read, byHandler},
	pb.SessionService_DeleteSession_FullMethodName:               {write, byHandler},

	pb.PromptService_AppendMessages_FullMethodName: {write, byHandler},
	pb.PromptService_ListMessages_FullMethodName:   {read, bySession},
	pb.PromptService_BuildPrompt_FullMethodName:    {write, byHandler},
	pb.PromptService_Compact_FullMethodName:        {write, byHandler},
	pb.PromptService_ReportUsage_FullMethodName:    {write, byHandler},
	pb.PromptService_ListUsage_FullMethodName:      {read, bySession},
	pb.PromptService_GetMemory_FullMethodName:      {read, bySession},
	pb.PromptService_UpdateMemory_FullMethodName:   {write, byHandler},
	pb.PromptService_GetPersona_FullMethodName:     {read, noEvents},
	pb.PromptService_ListPersonas_FullMethodName:   {read, noEvents},
	pb.PromptService_UpdatePersona_FullMethodName:  {write, refused}, // other sleds' sessions share it
	pb.PromptService_DeletePersona_FullMethodName:  {write, refused},

	pb.HistoryService_SyncMessages_FullMethodName:   {write, byHandler},
	pb.HistoryService_SearchMessages_FullMethodName: {read, bySession},
	pb.HistoryService_Recall_FullMethodName:         {read, bySession},

	pb.WorkService_ReportPresence_FullMethodName: {write, byHandler},
	pb.WorkService_ListAgents_FullMethodName:     {read, byHandler},
	pb.WorkService_ResolveStory_FullMethodName:   {read, byHandler},
	pb.WorkService_CreateClaim_FullMethodName:    {write, byHandler},
	pb.WorkService_ClaimNext_FullMethodName:      {write, byHandler},
	pb.WorkService_ReleaseClaims_FullMethodName:  {write, byHandler},
	pb.WorkService_ListClaims_FullMethodName:     {read, byHandler},
	pb.WorkService_CheckPaths_FullMethodName:     {read, byHandler}, // like a refused claim, it names only the holder
	pb.WorkService_SendMail_FullMethodName:       {write, byHandler},
	pb.WorkService_ListMail_FullMethodName:       {read, byHandler},
	pb.WorkService_WaitForWake_FullMethodName:    {write, byHandler},
	pb.WorkService_GetBrief_FullMethodName:       {read, refused}, // every sled writes to it
	pb.WorkService_UpdateBrief_FullMethodName:    {write, refused},

	pb.RetentionService_GetRetention_FullMethodName:   {read, refused},
	pb.RetentionService_SetRetention_FullMethodName:   {admin, refused},
	pb.RetentionService_ApplyRetention_FullMethodName: {admin, refused},
	pb.RetentionService_Redact_FullMethodName:         {admin, refused},
	pb.RetentionService_DeleteSessions_FullMethodName: {write, byHandler},

	pb.ClusterService_GetNode_FullMethodName:      {read, noEvents},
	pb.ClusterService_ListSleds_FullMethodName:    {read, byHandler},
	pb.ClusterService_WatchSleds_FullMethodName:   {read, byHandler},
	pb.ClusterService_CreateInvite_FullMethodName: {admin, refused},
	pb.ClusterService_ListInvites_FullMethodName:  {admin, refused},
	pb.ClusterService_RevokeInvite_FullMethodName: {admin, refused},
	pb.ClusterService_JoinCluster_FullMethodName:  {admin, refused},
	pb.ClusterService_RetireSled_FullMethodName:   {admin, refused},
	pb.AdminService_DismissNotices_FullMethodName: {admin, refused},
	pb.AdminService_MoveFirstHome_FullMethodName:  {admin, refused},
	pb.ClusterService_Backup_FullMethodName:       {admin, refused},
	pb.ClusterService_CreateToken_FullMethodName:  {admin, refused},
	pb.ClusterService_ListTokens_FullMethodName:   {admin, refused},
	pb.ClusterService_RevokeToken_FullMethodName:  {admin, refused},

	healthpb.Health_Check_FullMethodName:                                 {read, noEvents},
	healthpb.Health_List_FullMethodName:                                  {read, noEvents},
	healthpb.Health_Watch_FullMethodName:                                 {read, noEvents},
	reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName:    {read, noEvents},
	oldreflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName: {read, noEvents},
}

// routeRule is a rule for a pattern of the HTTP port's mux.
type routeRule struct {
	rule
	// signed says that the handler authenticates each request itself, so Host and Origin are not checked.
	signed bool
	// free says that the route is answered even when the memory budget is spent, so that an operator can see why.
	free bool
}

var routeRules = map[string]routeRule{
	"/v1/":              {rule: rule{read, byCalls}},
	"GET /metrics":      {rule: rule{read, refused}, free: true},
	"GET /openapi.json": {rule: rule{anyone, noEvents}},
	"GET /healthz":      {rule: rule{anyone, noEvents}, free: true},
	"GET /readyz":       {rule: rule{anyone, noEvents}, free: true},
	"/debug/pprof/":     {rule: rule{admin, refused}, free: true},

	"POST /v1/cloudevents":     {rule: rule{write, byCalls}},
	"POST /v1/webhooks/github": {rule: rule{anyone, noEvents}, signed: true},
	"GET /{$}":                 {rule: rule{anyone, noEvents}},
	"GET /dashboard/{file}":    {rule: rule{anyone, noEvents}},
	"GET /dashboard/live":      {rule: rule{read, byCalls}},
}

// admit checks a caller against a rule, and returns its grant. The grant is nil if the rule lets anyone in.
func (s *Server) admit(r rule, authorization []string) (*grant.Grant, error) {
	if r.role == anyone {
		return nil, nil
	}
	caller, err := s.gate.Admit(authorization)
	if err != nil {
		s.metrics.refuse(noToken)
		return nil, err
	}
	err = caller.Require(r.role)
	if err == nil && caller.Limit != nil && r.limited == refused {
		err = caller.Limit.Refuse("this call concerns every sled")
	}
	if err != nil {
		s.metrics.refuse(notAllowed)
		return nil, err
	}
	return caller, nil
}

// narrowScope rewrites a request's scope so that it covers only the sleds within limit.
func narrowScope(limit grant.Limit, req any) error {
	var text *string
	switch req := req.(type) {
	case *pb.ListEventsRequest:
		text = &req.Scope
	case *pb.WatchEventsRequest:
		text = &req.Scope
	case *pb.ListStoriesRequest:
		text = &req.Scope
	default:
		return limit.Refuse("this call has no scope to narrow")
	}
	sc, parseErr := feed.ParseScope("scope", *text)
	sc, err := limit.Narrow(sc)
	*text = sc.String()
	return cmp.Or(parseErr, err)
}

// visibleSleds drops the members outside a limit, because their counts reveal their events.
func visibleSleds(limit grant.Limit, sleds []*pb.Sled) []*pb.Sled {
	if limit == nil {
		return sleds
	}
	sleds = slices.DeleteFunc(sleds, func(sled *pb.Sled) bool { return !limit.Has(sled.GetName()) })
	for _, sled := range sleds {
		// These count the events of every sled's log.
		sled.Lag = 0
		sled.Ahead = 0
		if sled.GetCatchUp() != nil {
			sled.CatchUp = &pb.CatchUp{}
		}
	}
	return sleds
}
