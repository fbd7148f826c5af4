# The HTTP route of each RPC.
type: google.api.Service
config_version: 3
http:
  rules:
    - selector: sledmesh.v1.EventService.AppendEvents
      post: /v1/events
      body: "*"
    - selector: sledmesh.v1.EventService.StreamAppendEvents
      post: /v1/events:stream
      body: "*"
    - selector: sledmesh.v1.EventService.ListEvents
      get: /v1/events
    - selector: sledmesh.v1.EventService.WatchEvents
      get: /v1/events:watch
    - selector: sledmesh.v1.EventService.ListStories
      get: /v1/stories

    - selector: sledmesh.v1.SessionService.AssemblePromptContext
      post: /v1/sessions/{session}/context
      body: "*"
    - selector: sledmesh.v1.SessionService.Commit
      post: /v1/sessions/{session}/commit
      body: "*"
    - selector: sledmesh.v1.SessionService.GetSession
      get: /v1/sessions/{session}
    - selector: sledmesh.v1.SessionService.UpdateSession
      patch: /v1/sessions/{session}
      body: settings
    - selector: sledmesh.v1.SessionService.ListSessions
      get: /v1/sessions
    - selector: sledmesh.v1.SessionService.DeleteSession
      delete: /v1/sessions/{session}

    - selector: sledmesh.v1.ClusterService.GetNode
      get: /v1/node
    - selector: sledmesh.v1.ClusterService.ListSleds
      get: /v1/sleds
    - selector: sledmesh.v1.ClusterService.WatchSleds
      get: /v1/sleds:watch
    - selector: sledmesh.v1.ClusterService.RetireSled
      post: /v1/sleds/{name}/retire
      body: "*"
    - selector: sledmesh.v1.ClusterService.CreateInvite
      post: /v1/invites
      body: "*"
    - selector: sledmesh.v1.ClusterService.JoinCluster
      post: /v1/node/join
      body: "*"
    - selector: sledmesh.v1.ClusterService.Backup
      get: /v1/node/backup
